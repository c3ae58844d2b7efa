"""Help in the shell's usual notation, in place of Typer's Python types."""

from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperOption


class Command(TyperCommand):
    """Shows `TARGET...` for `{TARGET}...`, and no type beside an argument or a flag."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for parameter in self.params:
            if isinstance(parameter, TyperArgument):
                parameter.metavar = parameter.metavar or parameter.name.upper()
                vars(parameter)["display_type_rich"] = lambda ctx: None
            elif isinstance(parameter, TyperOption) and parameter.is_flag:
                parameter.metavar = ""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        pieces = super().collect_usage_pieces(ctx)
        return [piece.replace("{", "").replace("}", "") for piece in pieces]
