import codecs
import re
import tomllib
from pathlib import Path

import pytest

from streampred.config.file.document import MAX_FILE_BYTES
from streampred.config.file.settings import load_settings
from streampred.config.redaction import Redactor
from support.option_cases import TEXT

LINKS_CSV = "t,u,v\n1,ann,bob\n2,bob,ann\n12,ann,bob\n"
BASE_CONFIG = 'sources = ["links.csv"]\nwindow = 10\nmodel = "persistence"\n'
FORECASTS_CSV = "start,end,u,v,links\n10,20,ann,bob,2.0\n20,30,ann,bob,1.0\n"
SECRET = "s3cr3t-" * 12  # longer than the values that error messages quote


@pytest.fixture
def run_with_config(run_command, write_file):
    def run_with_config(content, *arguments, status=0):
        write_file(LINKS_CSV)
        write_file(content, "streampred.toml")
        return run_command(*arguments, "--config", "streampred.toml", status=status)

    return run_with_config


@pytest.fixture
def get_effective_config(run_with_config):
    return lambda content, *arguments: tomllib.loads(
        run_with_config(content, "config", *arguments).stdout
    )


def test_file_describes_a_whole_run(run_with_config):
    assert run_with_config(BASE_CONFIG, "run").stdout == FORECASTS_CSV


def test_config_option_may_precede_the_command(run_command, write_file):
    write_file(LINKS_CSV)
    path = write_file(BASE_CONFIG, "streampred.toml")
    assert run_command("--config", path, "run").stdout == FORECASTS_CSV
    text = run_command("config", "--config", path, "backtest").stdout
    assert tomllib.loads(text)["model"] == ["persistence"]


def test_config_may_be_a_pipe(run_subprocess, write_file):
    write_file(LINKS_CSV)
    result = run_subprocess("run", "--config", "/dev/stdin", input=BASE_CONFIG)
    assert result.stdout == FORECASTS_CSV


def test_precedence_is_flag_then_table_then_top_level(get_effective_config):
    content = "seed = 1\ntop = 1\npack = 1\nmax_windows = 1\n[run]\nseed = 2\ntop = 2\n"
    config = get_effective_config(f"{content}max-windows = false\n[predict]\npack = 2", "--top", 3)
    assert (config["pack"], config["seed"], config["top"]) == (1, 2, 3)
    assert "max-windows" not in config


def test_flags_replace_arrays(get_effective_config, tmp_path):
    content = 'sources = ["a.csv", "b.csv"]\nexclude = ["1..2", "3..4"]'
    config = get_effective_config(content, "c.csv", "--exclude", "5..6")
    assert (config["sources"], config["exclude"]) == ([str(tmp_path / "c.csv")], ["5..6"])


def test_negative_flag_does_not_conflict_with_other_options(run_with_config):
    arguments = ("run", "--no-all-pairs", "--top", 5)
    assert run_with_config(f"{BASE_CONFIG}all-pairs = true", *arguments).stdout == FORECASTS_CSV


@pytest.mark.parametrize(
    ("line", "key", "expected"),
    [
        ("origin = 2024-01-02", "origin", "2024-01-02"),
        ("origin = 2024-01-02 09:00:00Z", "origin", "2024-01-02T09:00:00+00:00"),
        ("exclude = [[2024-01-02, 2024-01-03]]", "exclude", ["2024-01-02..2024-01-03"]),
        ('exclude = "1..2"', "exclude", ["1..2"]),
        ('metrics = ["cn", "pae"]', "metrics", ["cn", "pae"]),
        ('features = ["counts", "paper"]', "features", "counts,paper"),
        ("min-links = 1", "min-links", 1),
        ("serve = true", "serve", "8642"),
        ("serve = 9000", "serve", "9000"),
        ("serve = false", "serve", None),
        ('key = "site"\nkey-timezone = ["a=UTC"]', "key-timezone", {"a": "UTC"}),
        ('key = "site"\n[timezones]\na = "UTC"', "key-timezone", {"a": "UTC"}),
        ('groups = {ann = "1A", bob = 2}', "groups", {"ann": "1A", "bob": "2"}),
    ],
)
def test_toml_value_is_converted(get_effective_config, line, key, expected):
    assert get_effective_config(line).get(key) == expected


def test_lists_and_tables_have_the_effect_of_flags(run_command, write_file):
    write_file(TEXT)
    write_file("date,day_type\n2024-01-08,holiday\n", "calendar.csv")
    write_file("node,group\nn1,a\nn2,a\nn3,b\n", "groups.csv")
    content = 'columns = ["t", "v", "u", "_"]\ngroups = {n1 = "a", n2 = "a", n3 = "b"}\n'
    path = write_file(f'{content}[calendar]\n2024-01-08 = "holiday"', "streampred.toml")
    arguments = ("predict", "links.csv", "--window", "1d", "--at", "next", "--directed")
    flags = ("--columns", "t,v,u,_", "--groups", "groups.csv", "--calendar", "calendar.csv")
    expected = run_command(*arguments, *flags).stdout
    assert run_command(*arguments, "--config", path).stdout == expected


def test_flag_with_two_meanings_reaches_only_its_command(get_effective_config):
    content = 'exclude = ["1..2"]\nbetween = "b.csv"\nkey = "site"\nstart = 5'
    assert "exclude" not in get_effective_config(content, "recommend")
    assert get_effective_config(content, "communities")["between"] is False
    assert get_effective_config(content, "forget").keys() == {"log-format"}
    assert "from" not in get_effective_config(content, "run")
    assert get_effective_config('exclude = ["ann"]', "recommend")["exclude"] == ["ann"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('windw = "1h"', "unknown key 'windw'; did you mean 'window'?"),
        ("min_link = 1", "did you mean 'min_links'?"),
        ("Directed = true", "did you mean 'directed'?"),
        ('config = "other.toml"', "unknown key 'config'"),
        ("[predict]\nsampels = 1", "unknown key 'sampels' in [predict]; did you mean 'samples'?"),
        ("[run]\nsamples = 1", "'samples' is in the table [run], but is not an option"),
        ("[backtst]", "unknown table [backtst]; did you mean 'backtest'?"),
        ('[model]\nname = "ewma"', "model must be a string, not a table"),
        ('directed = "yes"', "directed must be true or false, not a string"),
        ("directed = 1", "directed must be true or false, not an integer"),
        ("[run]\ntop = 1.5", "run.top must be an integer"),
        ("top = false", "top must be an integer, not a boolean"),
        ("top = -1", "top must be at least 0"),
        ('step = ["1h"]', "step must be a string, not an array"),
        ("to = 5", "to must be a string, not an integer"),
        ('state = ""', "state is an empty path"),
        ('step = "soon"', "step 'soon' is not a duration"),
        ('start = "latest"', "start: "),
        ('log-format = "xml"', "unknown log format 'xml'"),
        ("max-keys = 1\nmax_keys = 2", "max-keys and max_keys set the same option"),
        ("seed = 1\nwindow = 1h", "line 2, column 11: not valid TOML"),
        ("window = 1h", "put a string in quotes"),
        ("window: 1h", "key = value"),
        ("directed = True", "in lower case"),
        ("window = “1h”", "typographic quotes"),
        ("seed = 1\nseed = 2\n", "already defined"),
        ('to = "C:\\Users\\out.csv"', "in single quotes"),
        ('to = "C:\\temp\\new.csv"', "in single quotes"),
        ("to = 'data\\out.csv'", "to is a Windows path"),
        (b"\n# caf\xe9", "line 2 is not UTF-8 text"),
        ('time = "${UNSET_NAME}"', "environment variable UNSET_NAME, which is not set"),
        ('time = "${NAME:-t}"', "write ${NAME}"),
        ('token = "$TOKEN"', "with braces"),
        pytest.param("#" * (MAX_FILE_BYTES + 1), "the limit for a config file", id="large"),
        pytest.param(f"top = {'[' * 5000}", "nested", id="nested"),
    ],
)
def test_invalid_file_is_refused(run_with_config, content, message):
    stderr = run_with_config(content, "run", "links.csv", "--window", 10, status=2).stderr
    assert stderr.startswith("streampred: error: streampred.toml")
    assert message in stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run --config missing.toml", "cannot read the config file missing.toml: no such file"),
        ("run --window 1h", "Missing argument 'SOURCE...'. In a config file, it is the key"),
        ("run links.csv", "Missing option '--window'"),
        ("run streampred.toml", "write --config streampred.toml"),
        ("config predct", "Did you mean 'predict'?"),
    ],
)
def test_usage_error_names_its_cause(run_command, arguments, message):
    assert message in run_command(*arguments.split(), status=2).stderr


@pytest.mark.parametrize(
    "content",
    [
        codecs.BOM_UTF8 + BASE_CONFIG.encode(),
        BASE_CONFIG.replace("\n", "\r\n").encode("utf-16"),
        BASE_CONFIG.replace("\n", "\r").encode(),
    ],
    ids=["bom", "utf-16", "cr"],
)
def test_encoding_and_line_ends_are_detected(run_with_config, content):
    assert run_with_config(content, "run").stdout == FORECASTS_CSV


def test_paths_are_relative_to_the_file_and_flags_to_the_working_directory(
    run_command, write_file, tmp_path
):
    (directory := tmp_path / "site [${a}]").mkdir()
    write_file(LINKS_CSV, directory / "links.csv")
    content = f'{BASE_CONFIG.replace("links.csv", "l*.csv")}to = "a.csv"'
    path = write_file(content, directory / "streampred.toml").relative_to(tmp_path)
    run_command("run", "--config", path)
    run_command("run", "--config", path, "--to", "b.csv")
    assert (directory / "a.csv").read_text() == (tmp_path / "b.csv").read_text() == FORECASTS_CSV
    (directory / "a.csv").unlink()
    printed_path = write_file(run_command("config", "--config", path).stdout, "printed.toml")
    run_command("run", "--config", printed_path)
    assert (directory / "a.csv").read_text() == FORECASTS_CSV


@pytest.mark.parametrize("command", ["predict", "simulate --days 1 --nodes 5"])
def test_other_command_keeps_the_output_of_a_service(run_with_config, tmp_path, command):
    content = f'{BASE_CONFIG}state = "state"\nto = "out.csv"\n'
    run_with_config(content, "run")
    expected = (tmp_path / "out.csv").read_text()
    result = run_with_config(content, *command.split())
    assert "'to' is the output of 'run'" in result.stderr
    assert result.stdout
    assert (tmp_path / "out.csv").read_text() == expected


@pytest.mark.parametrize(
    ("content", "command", "is_used"),
    [
        ('window = "1h"', "predict", True),
        ('window = "1h"', "replay", False),
        ("days = 1", "simulate", True),
        ("follow = true", "predict", False),
        ('[run]\nsources = "kafka://127.0.0.1/links"', "predict", False),
        ('[run]\nstate = "state"\nto = "other.csv"', "predict", True),
        ('state = "state"\n[predict]\nto = "out.csv"', "predict", True),
    ],
)
def test_top_level_output_is_shared_unless_a_service_writes_it(
    write_file, content, command, is_used
):
    path = write_file(f'to = "out.csv"\n{content}', "streampred.toml")
    assert ("to" in load_settings(str(path), command, (), Redactor())) == is_used


def test_webhook_is_not_reserved_for_a_service(write_file):
    content = 'alerts = "http://127.0.0.1/hook"\n[run]\nstate = "a"\n[serve]\nstate = "b"'
    path = write_file(content, "streampred.toml")
    assert "alerts" in load_settings(str(path), "run", (), Redactor())


def test_services_with_separate_states_cannot_share_an_output(run_with_config):
    content = f'{BASE_CONFIG}to = "out.csv"\n[serve]\nstate = "state"'
    assert "'to' is the output of 'serve'" in run_with_config(content, "run", status=2).stderr


def test_printed_config_keeps_the_output_of_a_command_that_reads_stdin(
    run_command, write_file, tmp_path
):
    arguments = ("-", "--window", 10, "--model", "persistence", "--to", "out.csv")
    path = write_file(run_command("config", "predict", *arguments).stdout, "printed.toml")
    run_command("predict", "--config", path, input=LINKS_CSV)
    assert "ann,bob" in (tmp_path / "out.csv").read_text()


def test_forget_uses_the_state_and_takes_no_nodes_from_the_file(run_with_config):
    content = f'{BASE_CONFIG}state = "state"'
    run_with_config(content, "run")
    assert "Missing argument" in run_with_config(content, "forget", status=2).stderr
    assert "erased 1 node(s)" in run_with_config(content, "forget", "ann").stderr


def test_variables_are_expanded_for_each_type(write_file, monkeypatch):
    for name, value in {"TOP": "5", "DIRECTED": "true", "NAME": "${TOP}"}.items():
        monkeypatch.setenv(name, value)
    content = 'top = "${TOP}"\ndirected = "${DIRECTED}"\nmissing = ["${NAME}", "$${TOP}", "$1"]'
    settings = load_settings(str(write_file(content, "streampred.toml")), "run", (), Redactor())
    assert {name: setting.value for name, setting in settings.items()} == {
        "top": 5,
        "directed": True,
        "missing": ["${TOP}", "${TOP}", "$1"],
    }


def test_only_variables_that_are_used_must_be_set(run_with_config, monkeypatch):
    monkeypatch.setenv("ROOT", "")
    content = f'{BASE_CONFIG}state = "${{ROOT}}/state"'
    assert "ROOT, which is empty" in run_with_config(content, "run", status=2).stderr
    run_with_config(content, "run", "--state", "state")
    run_with_config(content, "inspect")


@pytest.mark.parametrize("key", ["model", "top", "directed", "time", "groups", "to", "serve"])
def test_error_omits_the_value_of_a_variable(run_with_config, monkeypatch, key):
    monkeypatch.setenv("SECRET", SECRET)
    content = f'window = 10\n{key} = "${{SECRET}}"'
    stderr = run_with_config(content, "run", "links.csv", status=2).stderr
    assert "SECRET" in stderr
    assert "s3cr3t" not in stderr


def test_syntax_error_omits_the_line(run_with_config):
    assert "s3cr3t" not in run_with_config(f"token = {SECRET}", "run", status=2).stderr


def test_token_variable_overrides_the_file(get_effective_config, monkeypatch):
    monkeypatch.setenv("SECRET", SECRET)
    assert get_effective_config('token = "${SECRET}"')["token"] == "${SECRET}"
    monkeypatch.setenv("STREAMPRED_TOKEN", "other-token")
    assert get_effective_config('token = "${SECRET}"')["token"] == "${STREAMPRED_TOKEN}"


@pytest.mark.parametrize(
    ("content", "arguments"), [(f'token = "{SECRET}"', ()), ("", ("--token", SECRET))]
)
def test_printed_config_refers_to_the_token(get_effective_config, content, arguments):
    assert get_effective_config(content, *arguments)["token"] == "${STREAMPRED_TOKEN}"


@pytest.mark.parametrize(
    ("url", "is_printed"),
    [
        ("${URL}", True),
        ("http://127.0.0.1:8000", True),
        ("http://127.0.0.1/hook?key=${SECRET}", True),
        ("http://ann:${SECRET}@127.0.0.1/hook", True),
        (f"http://127.0.0.1/{SECRET}", False),
        (f"http://127.0.0.1?key={SECRET}", False),
        (f"http://ann:{SECRET}@127.0.0.1/${{SECRET}}", False),
        (f"${{URL}}/{SECRET}", False),
    ],
)
def test_printed_config_omits_the_secrets_of_a_url(run_with_config, monkeypatch, url, is_printed):
    monkeypatch.setenv("SECRET", SECRET)
    monkeypatch.setenv("URL", f"http://127.0.0.1/{SECRET}")
    text = run_with_config(f'alerts = "{url}"', "config").stdout
    assert "s3cr3t" not in text
    assert tomllib.loads(text)["alerts"] == (url if is_printed else "${STREAMPRED_ALERTS}")


def test_usage_error_omits_the_secrets_of_a_url(run_command):
    stderr = run_command("simulate", f"http://ann:{SECRET}@127.0.0.1/{SECRET}", status=2).stderr
    assert "http://***@127.0.0.1/***" in stderr


def test_examples_in_the_manual_are_valid(run_with_config, monkeypatch):
    text = (Path(__file__).parents[3] / "docs" / "configuration.md").read_text()
    for name in re.findall(r"\$\{(\w+)\}", text):
        monkeypatch.setenv(name, "example")
    examples = re.findall(r"```toml\n(.*?)```", text, re.DOTALL)
    assert examples
    for example in examples:
        run_with_config(example, "config")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (BASE_CONFIG + 'alerts = "alerts.csv"', None),
        ("directed = true", "--window"),
        (BASE_CONFIG + 'holidays = "XX"', "XX"),
        (BASE_CONFIG + 'alerts = "htps://example.com/hook"', "https://"),
        (BASE_CONFIG + 'alerts = "$ALERTS_URL"', "${NAME}"),
        (BASE_CONFIG + 'alert-rate = "1/d"', "give --alerts too"),
    ],
)
def test_config_warns_of_what_run_would_refuse(run_with_config, tmp_path, content, cause):
    result = run_with_config(content, "config")
    assert tomllib.loads(result.stdout)
    assert cause in result.stderr if cause else not result.stderr
    assert not (tmp_path / "alerts.csv").exists()
