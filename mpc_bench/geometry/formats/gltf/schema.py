"""The parts of a glTF 2.0 document that bear on its geometry. Everything else is ignored, and so cannot be wrong."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt
from pydantic.alias_generators import to_camel

Index = NonNegativeInt
TRIANGLES, STRIP, FAN = 4, 5, 6  # the other modes are points and lines


class _Object(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, defer_build=True)

    extensions: dict[str, Any] = Field(default_factory=dict)


class Buffer(_Object):
    uri: str | None = None


class BufferView(_Object):
    buffer: Index
    byte_offset: NonNegativeInt = 0
    byte_length: NonNegativeInt
    byte_stride: NonNegativeInt = 0


class SparseValues(_Object):
    buffer_view: Index
    byte_offset: NonNegativeInt = 0


class SparseIndices(SparseValues):
    component_type: int


class Sparse(_Object):
    count: NonNegativeInt
    indices: SparseIndices
    values: SparseValues


class Accessor(_Object):
    buffer_view: Index | None = None
    byte_offset: NonNegativeInt = 0
    component_type: int
    normalized: bool = False
    count: NonNegativeInt
    type: str
    sparse: Sparse | None = None


class Primitive(_Object):
    attributes: dict[str, int] = Field(default_factory=dict)
    indices: Index | None = None
    mode: int = TRIANGLES
    targets: list[dict[str, int]] = Field(default_factory=list)


class Mesh(_Object):
    primitives: list[Primitive] = Field(default_factory=list)
    weights: list[float] = Field(default_factory=list)


class Skin(_Object):
    joints: list[Index]
    inverse_bind_matrices: Index | None = None


class Node(_Object):
    children: list[Index] = Field(default_factory=list)
    mesh: Index | None = None
    skin: Index | None = None
    weights: list[float] = Field(default_factory=list)
    matrix: list[float] | None = Field(None, min_length=16, max_length=16)
    translation: tuple[float, float, float] = (0, 0, 0)
    rotation: tuple[float, float, float, float] = (0, 0, 0, 1)
    scale: tuple[float, float, float] = (1, 1, 1)


class Scene(_Object):
    nodes: list[Index] = Field(default_factory=list)


class Document(_Object):
    extensions_required: list[str] = Field(default_factory=list)
    scene: Index = 0
    scenes: list[Scene] = Field(default_factory=list)
    nodes: list[Node] = Field(default_factory=list)
    meshes: list[Mesh] = Field(default_factory=list)
    skins: list[Skin] = Field(default_factory=list)
    accessors: list[Accessor] = Field(default_factory=list)
    buffer_views: list[BufferView] = Field(default_factory=list)
    buffers: list[Buffer] = Field(default_factory=list)
