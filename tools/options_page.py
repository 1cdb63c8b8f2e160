"""Prints docs/options.md from the options' one declaration."""

from lambent.cli import JOBS

from lambent import options

print("""# Options

Each option is a flag (`--micro-batch 2`), a key of the TOML file that `--config` names
(`micro_batch = 2`), and a keyword in Python and member in C++ (`micro_batch=2`). Flags and keywords
win over the file. `make format` writes this page from `src/lambent/base/option_tables.h`.""")
for job in JOBS:
    print(f"\n## lambent {job}\n\n| Option | Default | Meaning |\n|---|---|---|")
    for option in options.describe(job):
        default = "" if option["default"] in (None, "", []) else str(option["default"]).lower()
        choices = f" One of {', '.join(option['choices'])}." if option["choices"] else ""
        default = "required" if option["required"] else default
        flag = "--" + option["name"].replace("_", "-")
        print(f"| `{flag}` | {default} | {option['help']}{choices} |")
