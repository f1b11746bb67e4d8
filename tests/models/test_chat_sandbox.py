"""A chat template comes with a model, and so from anyone."""

from datetime import datetime

import pytest

from zgrad.models.text.template import ChatTemplate

FOR_EVER = "{% for _ in range(99999) %}{% for _ in range(99999) %}"
DOUBLING = "{%% set x = namespace(y=%s) %%}{%% for _ in range(99) %%}%s{%% endfor %%}"


def rendered(source):
    template = ChatTemplate(source, {"bos_token": "<s>"}, datetime(2000, 1, 1))
    return template.render([{"role": "user", "content": "hi"}], True)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ strftime_now.__globals__.keys() }}", "unsafe"),
        ("{{ (raise_exception | attr('__globals__')).keys() }}", "unsafe"),
        ("{{ cycler.__init__.__globals__.os }}", "unsafe"),
        ("{{ '{0.__class__.__mro__}'.format(messages) }}", "unsafe"),
        ("{{ (messages | map('string')).gi_frame.f_globals }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% include 'config.json' %}", "no loader"),
        ("{% import 'os' as os %}", "no loader"),
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        (r"{{ '\ud800' }}", "surrogates"),
        ("{% if %}", "not valid Jinja"),
        ("{% break %}", "not valid Jinja"),
        ("{{ " + "(" * 999 + " }}", "not valid Jinja"),
    ],
    ids=lambda text: text[:40],
)
def test_a_template_cannot_reach_python_and_fails_clearly(source, cause):
    with pytest.raises(ValueError, match=f"chat template.*{cause}"):
        rendered(source)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "source",
    [
        FOR_EVER + "{% endfor %}{% endfor %}",
        FOR_EVER + "x" * 999 + "{% endfor %}{% endfor %}",
        "{% macro f(n) %}{{ f(n - 1) ~ f(n - 1) if n }}{% endmacro %}{{ f(99) }}",
        DOUBLING % ("'x'", "{% set x.y = x.y ~ x.y %}"),
        DOUBLING % ("'x'", "{% set x.y = x.y + x.y %}"),
        DOUBLING % ("'x'", "{% set x.y = [x.y, x.y] | join %}"),
        DOUBLING % ("'x'", "{% set x.y %}{{ x.y }}{{ x.y }}{% endset %}"),
        DOUBLING % ("2", "{% set x.y = x.y * x.y %}"),
        "{{ 'x' * 10**12 }}",
        "{{ 9 ** (9 ** 99) }}",
        "{{ 'x' | center(10**18) }}",
        "{{ 'x'.ljust(10**18) }}",
        "{% set r = range(99999) %}{% for _ in r %}{% for _ in r %}{% endfor %}{% endfor %}",
        "{% macro f(x) %}{{ f(x ~ x) }}{% endmacro %}{{ f('x') }}",
    ],
    ids=lambda text: text[-50:],
)
def test_a_template_that_runs_away_is_stopped(source, monkeypatch):
    monkeypatch.setattr("zgrad.models.text.sandbox.MOST_SECONDS", 0.2)
    monkeypatch.setattr("zgrad.models.text.sandbox.MOST_LENGTH", 1 << 20)
    with pytest.raises(ValueError, match=r"chat template failed: .*(past the limit|MemoryError)"):
        rendered(source)


def test_the_limits_leave_jinjas_language_as_it_is():
    source = (
        "{% macro twice() %}{{ caller() * 2 }}{% endmacro %}{% call twice() %}a{% endcall %}"
        "{% filter upper %}b{% endfilter %}{% set c | trim %} c {% endset %}{{ c }}"
        "{% for m in messages if m.role %}{{ loop.length + 2**3 }}{{ m | tojson }}{% endfor %}"
        "{% for x in [[1], [[2]]] recursive %}{{ x if x is number else loop(x) }}{% endfor %}"
        "{{ bos_token ~ strftime_now('%Y') }}{{ absent | default('!') }}"
    )
    assert rendered(source) == 'aaBc9{"role": "user", "content": "hi"}12<s>2000!'
