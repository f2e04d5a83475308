import composing
import hydra
import pytest
from omegaconf import OmegaConf

from selfplay.commands.compose.composition import CONFIG_DIR


def outcome(compose, overrides):
    with hydra.initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        try:
            config = compose("config", overrides)
        except hydra.errors.HydraException as error:
            return type(error), str(error)
    return OmegaConf.to_yaml(config), OmegaConf.is_struct(config)


@pytest.mark.parametrize(
    "overrides",
    [
        "rounds=3 env=kuhn algo=mmd algorithm.kl=0.5 +policies.player.algorithm.kl=1 ++env.new=[1,2] rounds=4",
        "env=kuhn algo=mmd schedule={steps:3} seed=${rounds}",
        "env=kuhn algo=mmd ~rounds",
        "env=kuhn algo=mmd +rounds=3",
        "env=kuhn algo=mmd nothing=3",
        "env=nothing",
    ],
)
def test_presets_that_are_composed_once_give_what_hydra_gives(overrides):
    assert outcome(composing.compose, overrides.split()) == outcome(hydra.compose, overrides.split())
