"""Configs that release 0.1.0 pickled."""

import pickle
from typing import Any

from yacs.config import CfgNode

from fedhpo.config import merging, takeover
from fedhpo.config.tree import Node, meta, set_leaf, set_meta


class Unpickler(pickle.Unpickler):
    """A config that an earlier release pickled may name a check that has since gone."""

    def find_class(self, module: str, name: str) -> Any:
        try:
            return super().find_class(module, name)
        except AttributeError:
            if not module.startswith("fedhpo.config."):
                raise
            return lambda cfg: None


def upgraded(old: Node) -> Node:
    """A config of 0.1.0 with the keys that have been built in since."""
    cfg = type(old)()
    merging.add_built_in_sections(cfg)
    _graft(cfg, old)
    about = meta(old)
    own = [check for check in about.checks if not takeover.is_built_in(check)]
    set_meta(
        cfg,
        sections=tuple(dict.fromkeys((*meta(cfg).sections, *about.sections))),
        checks=(*meta(cfg).checks, *own),
        section_checks=(*meta(cfg).section_checks, *(c for c in own if c in about.section_checks)),
        folder=about.folder,
    )
    for name in (CfgNode.DEPRECATED_KEYS, CfgNode.RENAMED_KEYS):
        cfg.__dict__[name] = old.__dict__[name]
    if old.is_frozen():
        cfg.freeze()
    return cfg


def _graft(node: Node, old: Node) -> None:
    """Give `node` the values of `old`, and the declarations of those that are not built in."""
    for name, value in old.items():
        if name in meta(node).later:
            takeover.take_over(node, name)
        if isinstance(value, Node) and isinstance(node.get(name), Node):
            _graft(node[name], value)
            set_meta(node[name], checks=meta(value).checks)
        elif isinstance(value, Node):
            node[name] = value.clone()
            node[name].defrost()
        else:
            if name not in node and name in meta(old).keys:
                set_meta(node, keys={**meta(node).keys, name: meta(old).keys[name]})
            set_leaf(node, name, value, meta(old).places.get(name))
