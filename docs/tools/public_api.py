"""A Griffe extension that shows mkdocstrings the public names as a user of fastrl meets them."""

import ast
from typing import Any

from griffe import Alias, Attribute, Class, Docstring, Extension, Module


class PublicAPI(Extension):
    def on_module_members(self, *, node: Any, mod: Module, **_: Any) -> None:
        """Finds the names of `fastrl`, which are imported within a function."""
        if mod.path != "fastrl":
            return
        for line in ast.walk(node):
            if isinstance(line, ast.ImportFrom) and line.module.startswith("fastrl."):
                for name in (x.name for x in line.names):
                    mod.set_member(name, Alias(name, f"{line.module}.{name}"))

    def on_attribute_instance(self, *, node: Any, attr: Attribute, **_: Any) -> None:
        """Shows a field that `option(default, check, text)` declares by its default and text."""
        match getattr(node, "value", None):
            case ast.Call(func=ast.Name(id="option"), args=[default, _, ast.Constant(text), *_]):
                attr.value, attr.docstring = ast.unparse(default), Docstring(text, parent=attr)
        if "instance-attribute" in attr.labels and "class-attribute" not in attr.labels:
            attr.value = None  # how a constructor computes it is of no use to a reader

    def on_package(self, *, pkg: Module, **_: Any) -> None:
        """Completes the members of each public class."""
        if pkg.name != "fastrl":
            return
        modules = (pkg, pkg["ops"], pkg["authoring"], pkg["conformance"])
        exported = [module[str(name)] for module in modules for name in module.exports]
        public = {x.canonical_path for x in exported if x.is_class}
        classes = [pkg.modules_collection[path] for path in sorted(public)]
        for cls in {x.path: x for own in classes for x in (own, *own.mro())}.values():
            _describe_attributes(cls)
        for cls in classes:
            _inherit(cls, public)


def _describe_attributes(cls: Class) -> None:
    """Gives each attribute its entry in the `Attributes:` section of the class's docstring."""
    sections = cls.docstring.parse("google", warnings=False) if cls.docstring else []
    for entry in (x for each in sections if each.kind == "attributes" for x in each.value):
        for name in entry.name.split(", "):
            if name not in cls.all_members:
                cls.set_member(name, Attribute(name))
            if not cls[name].docstring:
                cls[name].docstring = Docstring(entry.description, parent=cls[name])


def _inherit(cls: Class, public: set[str]) -> None:
    """Shows the members of private bases as the class's own, and links to its public bases."""
    ancestors = cls.mro()
    bases = [base for base in ancestors if base.path in public]
    above = {further.path for base in bases for further in base.mro()}
    elsewhere = above | {base.path for base in bases}
    for name, member in cls.inherited_members.items():
        if member.final_target.parent.path not in elsewhere:
            cls.set_member(name, Alias(name, member.final_target))
    for name, member in cls.members.items():
        if not member.docstring:  # an override means what it overrides, as in `help`
            texts = (base[name].docstring for base in ancestors if name in base.members)
            member.docstring = next(filter(None, texts), None)
    if links := [f"[`{x.name}`][{x.path}]" for x in bases if x.path not in above]:
        summary, _, rest = (cls.docstring.value if cls.docstring else "").partition("\n\n")
        text = f"{summary}\n\nIt also has the members of {' and '.join(links)}.\n\n{rest}"
        options = cls.docstring.parser_options if cls.docstring else None
        cls.docstring = Docstring(text, parent=cls, parser="google", parser_options=options)
