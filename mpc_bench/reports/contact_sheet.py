"""Everything that a dataset holds about one object, on one sheet."""

import math

from PIL import Image, ImageDraw, ImageFont

from mpc_bench.geometry.sampling import thinned_evenly
from mpc_bench.geometry.transforms import rotate
from mpc_bench.protocol.cameras import rotation_at
from mpc_bench.reports import drawing
from mpc_bench.shards.reader import Store

_TILE, _ACROSS, _MARGIN, _HEAD, _LABEL = 168, 11, 84, 64, 26
_MOST_DRAWN = 2048  # of a complete cloud: more points would hide the image under them
_ROWS = "image", "cloud on\nimage", "partial", "noisy"


def contact_sheet(store: Store, object_id: str) -> Image.Image:
    """A column for each view. Partials are all drawn from one camera, since from its own a partial looks whole."""
    bands, band_height = math.ceil(store.views / _ACROSS), _LABEL + len(_ROWS) * _TILE
    sheet = Image.new(
        "RGB", (_MARGIN + max(5, min(_ACROSS, store.views)) * _TILE, _HEAD + bands * band_height), "white"
    )
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(15)
    pen.text((12, 8), object_id, "black", ImageFont.load_default(24))
    complete = thinned_evenly(store.complete(object_id), _MOST_DRAWN)
    camera, cameras = rotation_at(35, 20), store.cameras(object_id)
    ghost = rotate(complete, camera), drawing.GHOST
    legend = "Partials are all drawn from one camera, over the complete cloud in light grey."
    pen.text((12, 38), legend if cameras else f"{legend} The images' cameras are unknown.", "grey", font)
    for view, (partial, noisy) in enumerate(
        zip(store.partials(object_id), store.partials(object_id, "noisy"), strict=True)
    ):
        left, top = _MARGIN + view % _ACROSS * _TILE, _HEAD + view // _ACROSS * band_height
        pixels = store.image(object_id, view).transpose(2, 0, 1)
        overlay = drawing.draw_image(pixels, 3 * _TILE)
        dots = ImageDraw.Draw(overlay)
        if cameras:
            rig, target = cameras
            for x, y in rig.project(rotate(complete - target, rig.rotations[view]), 3 * _TILE).tolist():
                dots.ellipse((x - 1.5, y - 1.5, x + 1.5, y + 1.5), drawing.PREDICTION)
        tiles = [drawing.draw_image(pixels, _TILE), overlay.reduce(3)]
        for cloud, colour in (partial, drawing.INPUT), (noisy, drawing.NOISY):
            tiles.append(drawing.draw_clouds([ghost, (rotate(cloud, camera), colour)], _TILE))
        pen.text((left + _TILE / 2, top + 16), f"view {view}: {len(partial)} points", "black", font, "mm")
        for row, (name, tile) in enumerate(zip(_ROWS, tiles, strict=True)):
            sheet.paste(tile, (left, top + _LABEL + row * _TILE))
            if view % _ACROSS == 0:
                pen.text((12, top + _LABEL + (row + 0.45) * _TILE), name, "black", font)
                pen.line((0, top, sheet.width, top), "lightgrey")
    return sheet
