"""The layout of a subcommand's help."""

import re
from typing import Any

from typer.core import TyperArgument, TyperCommand


class Command(TyperCommand):
    """A subcommand whose help names values as a manual page does, where Typer would show their Python types."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(_value_name(param) for param in self.params if isinstance(param, TyperArgument))]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for param in self.get_params(ctx):
            if isinstance(param, TyperArgument):
                sections["Arguments"] += [(_value_name(param), param.help)] if param.help else []
            elif row := param.get_help_record(ctx):
                flags = re.sub(r"<[^|]*>", _value_name(param), row[0])  # a type, and not a list of choices
                text = row[1].replace("\\[", "[")  # Typer 0.16 escapes it for Rich, even in plain help
                sections.setdefault(getattr(param, "rich_help_panel", None) or "Options", []).append((flags, text))
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


def _value_name(param: Any) -> str:
    return str(param.metavar or param.name.rpartition("_")[2].upper())
