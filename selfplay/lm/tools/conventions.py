"""Jinja that goes before a chat template which lacks tools, and writes them into the messages' text.

An export's template carries the same Jinja. A chat with neither tools nor calls passes through unchanged.
"""


def _one_line(source: str) -> str:
    return "".join(line.strip() for line in source.splitlines())


PLAIN_TOOLS = _one_line(r"""
{%- if tools or messages | selectattr('tool_calls') | list %}
  {%- macro without_tags(text, bracket) %}
    {{- text | replace('<tool_call', bracket ~ 'tool_call') | replace('</tool_call', bracket ~ '/tool_call')
      | replace('<tool_response', bracket ~ 'tool_response') | replace('</tool_response', bracket ~ '/tool_response') }}
  {%- endmacro %}
  {%- set plain = namespace(chat=[], text='', role='') %}
  {%- for message in messages %}
    {%- set content = message.content or '' %}
    {%- set content = content if content is string else content | map(attribute='text') | join %}
    {%- set plain.text = without_tags(content, '&lt;') %}
    {%- for call in message.tool_calls or [] %}
      {%- set json = {'name': call.function.name, 'arguments': call.function.arguments} | tojson %}
      {%- set plain.text = plain.text ~ ('\n' if plain.text else '')
        ~ '<tool_call>\n' ~ without_tags(json, '\\u003c') ~ '\n</tool_call>' %}
    {%- endfor %}
    {%- if message.role == 'tool' %}
      {%- set plain.text = '<tool_response>\n' ~ plain.text ~ '\n</tool_response>' %}
    {%- endif %}
    {%- set role = 'user' if message.role == 'tool' else message.role %}
    {%- if role == 'user' and plain.role == 'tool' %}
      {%- set plain.text = plain.chat[-1].content ~ '\n' ~ plain.text %}
      {%- set plain.chat = plain.chat[:-1] %}
    {%- endif %}
    {%- set plain.chat = plain.chat + [{'role': role, 'content': plain.text}] %}
    {%- set plain.role = message.role %}
  {%- endfor %}
  {%- if tools %}
    {%- set has_system = plain.chat[0].role == 'system' %}
    {%- set plain.text = (plain.chat[0].content ~ '\n\n' if has_system else '') ~ 'You can call these tools:\n'
      ~ without_tags(tools | map('tojson') | join('\n'), '\\u003c')
      ~ '\n\nTo call one, write:\n<tool_call>\n{"name": "...", "arguments": {...}}\n</tool_call>' %}
    {%- set plain.chat = [{'role': 'system', 'content': plain.text}] + plain.chat[1 if has_system else 0:] %}
  {%- endif %}
  {%- set messages = plain.chat %}
  {%- set tools = none %}
{%- endif %}
""")

PYTHONIC_OPENER = "<|tool_call_start|>"
# For a template that shows schemas and results, but expects calls in the content, between the vocabulary's own tokens.
PYTHONIC_CALLS = _one_line(r"""
{%- set pythonic = namespace(chat=[]) %}
{%- for message in messages %}
  {%- if message.tool_calls %}
    {%- set content %}
      {{- (message.content or '') ~ '<|tool_call_start|>[' }}
      {%- for call in message.tool_calls %}
        {{- call.function.name ~ '(' }}
        {%- for key, value in call.function.arguments | items %}
          {{- key ~ '=' ~ (value if value is boolean or value is none else value | tojson) }}
          {{- '' if loop.last else ', ' }}
        {%- endfor %}
        {{- ')' if loop.last else '), ' }}
      {%- endfor %}
      {{- ']<|tool_call_end|>' }}
    {%- endset %}
    {%- set pythonic.chat = pythonic.chat + [{'role': message.role, 'content': content}] %}
  {%- else %}
    {%- set pythonic.chat = pythonic.chat + [message] %}
  {%- endif %}
{%- endfor %}
{%- set messages = pythonic.chat %}
""")

# For a template that takes a call's arguments only as a string.
ARGUMENTS_AS_JSON = _one_line(r"""
{%- set dumped = namespace(chat=[], calls=[]) %}
{%- for message in messages %}
  {%- set dumped.calls = [] %}
  {%- for call in message.tool_calls or [] %}
    {%- set given = call.function.arguments %}
    {%- set function = dict(call.function, arguments=given if given is string else given | tojson) %}
    {%- set dumped.calls = dumped.calls + [dict(call, function=function)] %}
  {%- endfor %}
  {%- set dumped.chat = dumped.chat + [dict(message, tool_calls=dumped.calls) if dumped.calls else message] %}
{%- endfor %}
{%- set messages = dumped.chat %}
""")
