"""Builds the players that `players.<name>=` names: bots, endpoints, saved models and small policies."""
