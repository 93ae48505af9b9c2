"""The options that say how a user's own model reads tables and pictures."""

import typer

COLUMNS = typer.Option(
    None, metavar="A,B,C", help="The model's features, in order. By default, those of --data."
)
PIXELS = typer.Option(
    None, metavar="0..1|0..255|-1..1|imagenet", help="How pictures were scaled in training."
)
MEAN = typer.Option(None, metavar="M|R,G,B", help="Subtracted from a picture's levels, which are 0..1.")
STD = typer.Option(None, metavar="S|R,G,B", help="What the levels are then divided by.")
RESIZE = typer.Option(
    None, metavar="stretch|N", help="Stretch pictures to fit, or make the shorter side N and crop the centre."
)
PICTURE_SHAPE = typer.Option(
    None, metavar="C,H,W", help="The picture's shape, if the model does not show it."
)
