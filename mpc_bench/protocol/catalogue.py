"""ModelNet40's categories and object names, and the archive that holds them."""

ARCHIVE_URL = "http://modelnet.cs.princeton.edu/ModelNet40.zip"
ARCHIVE_BYTES = 2_039_180_837
ARCHIVE_MD5 = "79bcee68fdf02f581938ba15f4cdca51"

CATEGORY_SIZES = {
    "airplane": 726, "bathtub": 156, "bed": 615, "bench": 193, "bookshelf": 672, "bottle": 435, "bowl": 84,
    "car": 297, "chair": 989, "cone": 187, "cup": 99, "curtain": 158, "desk": 286, "door": 129, "dresser": 286,
    "flower_pot": 169, "glass_box": 271, "guitar": 255, "keyboard": 165, "lamp": 144, "laptop": 169, "mantel": 384,
    "monitor": 565, "night_stand": 286, "person": 108, "piano": 331, "plant": 340, "radio": 124, "range_hood": 215,
    "sink": 148, "sofa": 780, "stairs": 144, "stool": 110, "table": 492, "tent": 183, "toilet": 444,
    "tv_stand": 367, "vase": 575, "wardrobe": 107, "xbox": 123,
}  # fmt: skip

UNSEEN = ("bowl", "cup", "curtain", "keyboard", "radio", "sink", "stairs", "stool", "tent", "wardrobe")

# No name in the catalogue starts like this, so a procedural shape never passes for one of ModelNet's.
DEMO_PREFIX = "procedural_"


def object_names(category: str) -> list[str]:
    return [f"{category}_{number:04d}" for number in range(1, CATEGORY_SIZES[category] + 1)]


def category_of(object_id: str) -> str:
    """An id is `<category>/<name>`."""
    return object_id.partition("/")[0]


def name_of(object_id: str) -> str:
    return object_id.partition("/")[2]


def id_in_catalogue(name: str) -> str:
    """`night_stand_0001` is `night_stand/night_stand_0001`."""
    return f"{name.rpartition('_')[0]}/{name}"
