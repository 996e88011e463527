"""One call of a jitted function that takes no shortcut: its inputs, and the key that selects a recording."""

from __future__ import annotations

import copy
from typing import Any

from mushin_py._backend.opencl.session import Session
from mushin_py._graph.cells import Cell, current
from mushin_py._jit.arguments import Inventory, Walks, as_input
from mushin_py._jit.foreign import origins_of
from mushin_py._jit.places import is_atom
from mushin_py._jit.survey import Survey
from mushin_py._jit.varying import Declaration, NamedShape
from mushin_py._tensor import Tensor
from mushin_py._transforms.trees import leaves, map_leaves


def _likeness(leaf: object) -> object:
    if isinstance(leaf, Tensor):
        return leaf._cell.content.shape
    return None if type(leaf) is Cell else leaf if is_atom(leaf) else id(leaf)


class JitCall:
    def __init__(
        self,
        session: Session,
        arguments: tuple[Any, ...],
        keywords: dict[str, Any],
        survey: Survey,
        declaration: Declaration | None,
        walks: Walks,
    ) -> None:
        self.session, self.survey, self._walks = session, survey, walks
        #: The arguments, the keywords and what is fed: as the caller has them, and with Cells.
        self.given: Any = (arguments, keywords or None, tuple([slot.read() for slot in survey.fed]))
        self.inputs = map_leaves(as_input, self.given)
        self.origins = origins_of(leaves(self.given))
        self.sizes: dict[str, int] = {}
        self._shapes: dict[Cell[Any], NamedShape] = {}
        if declaration:
            self.sizes, self._shapes = declaration.bind(self.inputs[0], self.inputs[1] or {})
        self._take_inventory()

    def _take_inventory(self) -> None:
        survey = self.survey
        self.inventory = inventory = Inventory(self._shapes, self._walks, survey.sites, survey.unread)
        inventory.key += (self.session, current.inference, current.autocast, survey.settings, *self.origins)
        inventory.visit(self.inputs)
        for slot in survey.handed:
            inventory.visit_named(slot.path, slot.read())
        self.key = tuple(inventory.key)

    def objects(self) -> list[int]:
        """The ids of the models and other objects that it reaches, in an order that its key settles."""
        return [*self.inventory.holders, *self.survey.objects]

    def likeness(self) -> tuple[object, ...]:
        """The shapes and values of the arguments, and which objects they are, whatever is in those."""
        return tuple(map(_likeness, leaves(self.inputs[:2])))

    def again(self, survey: Survey | None = None, is_fixed: bool = False) -> JitCall:
        """With the same inputs, as things stand now. If it `is_fixed`, no size varies."""
        later = copy.copy(self)
        later.survey = survey or self.survey
        if is_fixed:
            later.sizes, later._shapes = {}, {}
        later._take_inventory()
        return later

    def changed_since(self, key: tuple[Any, ...]) -> str:
        """What differs from an earlier key, in words."""
        if key and (path := self.survey.settings.difference(key[3])):
            return f"`{path}` keeps changing"
        return self.inventory.changed_since(key)
