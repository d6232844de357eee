"""Print docs/options.md, which comes from the command's own definition. `make generated` writes it."""

from bids_app import options
from bids_app.descriptor import EXIT_CODES

HEAD = """\
# Options

```
morphoflow BIDS_DIR OUTPUT_DIR {participant,group} [options]
```

Every long option may be spelt with hyphens or underscores. `--help` prints this list and `--version` the version.
`morphoflow-simulate` is described in [simulation.md](simulation.md). This page is made by `make generated`.
"""

TAIL = """
## Choosing scans

By default every `anat/*_T1w` and `perf/*_asl` image (`.nii` or `.nii.gz`) of every `sub-*` folder is processed, each on
its own: runs and reconstructions are never averaged. Phase, real and imaginary images (`part-`) and scans after a
contrast agent (`ce-`) are left out unless a filter names them. `--session-label` keeps scans that are in no session.

A filter file maps the queries `t1w`, `asl` and `m0scan` to pybids' entities. `null` demands absence, `"*"` any value,
and a list gives alternatives. Queries for other apps, such as `bold`, are ignored.

```json
{"t1w": {"reconstruction": "norm", "run": [1, null]}, "asl": {"acquisition": null}}
```

The layout check asks for a `dataset_description.json` with `Name` and `BIDSVersion`. A scan's own files are checked
when it is processed, so a fault in a file that the run does not use never stops it.

## The BIDS execution specification

| Option | Meaning |
|---|---|
| `--input-dataset DIR`, `--output-location DIR`, `--analysis-level LEVEL` | The three arguments. |
| `subject`, `dataset` | The levels `participant` and `group`. |
| `--bids-exec-spec` | Print the Boutiques descriptor. |
| `--invocation FILE` | Take all options from a Boutiques invocation. |

## Exit status

When some scans fail, the others finish, and the last lines list the failures with their causes.

| Status | Meaning |
|---|---|
| 0 | Everything asked for was done. |"""


def row(option: options.Option) -> str:
    value = option.metavar or ("{" + ",".join(option.choices) + "}" if option.choices else "")
    usage = f"--{option.name} {value}{'...' if option.many else ''}".strip()
    aliases = "".join(f", `--{alias}`" for alias in option.aliases)
    return f"| `{usage}`{aliases} | {options.explain(option)} |"


if __name__ == "__main__":
    print(HEAD, end="")
    for title, section in options.SECTIONS.items():
        print(f"\n## {title}\n\n| Option | Meaning |\n|---|---|", *map(row, section), sep="\n")
    print(TAIL, *(f"| {code} | {text} |" for code, text in EXIT_CODES.items()), "| 130 | Interrupted. |", sep="\n")
