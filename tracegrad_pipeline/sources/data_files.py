"""The string values of a YAML, JSON or TOML file."""

import json
import re
import tomllib
from collections.abc import Callable, Mapping

from tracegrad_pipeline.model.change import Text
from tracegrad_pipeline.sources.lists import join
from tracegrad_pipeline.sources.strings import Document

# YAML's aliases can make a few lines stand for billions of values.
_MAX_VALUES = 200_000
_INDEX = re.compile(r"/\d+(?=/|$)")


def _document(root: object, source: str, joins: Mapping[str, str]) -> Document:
    document = Document()

    def walk(value: object, path: str, position: int, line: int) -> None:
        if len(document.shape) > _MAX_VALUES:
            raise ValueError(f"it holds more than {_MAX_VALUES:,} values")
        if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
            document.lists[path] = value
            value = join(value, joins[path]) if path in joins else value
        if isinstance(value, dict):
            document.shape.append((f"{path}/", line))
            for key in sorted(value, key=str):
                # These parsers keep no positions, so a value's line is that of its key's next mention.
                found = (
                    max(position, source.find(str(key), position))
                    if isinstance(value[key], str | dict | list)
                    else position
                )
                walk(value[key], f"{path}/{key}", found, line + source.count("\n", position, found))
        elif isinstance(value, list):
            document.shape.append((f"{path}[]", line))
            for index, item in enumerate(value):
                walk(item, f"{path}/{index}", position, line)
        elif isinstance(value, str):
            opening = source.find(value.lstrip().partition("\n")[0][:30], position)
            starts = line + source.count("\n", position, max(position, opening))
            document.add(Text.plain(value, starts), _INDEX.sub("", path))
            document.shape.append((path, line))
        else:
            at = source.find(path.rpartition("/")[2], position)
            document.shape.append((f"{path}={value!r}", line + source.count("\n", position, max(position, at))))

    walk(root, "", 0, 1)
    return document


def load_yaml(source: str) -> object:
    import yaml  # Slow to import.

    class Loader(yaml.SafeLoader):
        """Reads a program's own tag, such as !ENV, as a key, and builds nothing from it."""

    def tagged(loader: Loader, _: str, node: yaml.Node) -> object:
        kinds: dict[type, str] = {yaml.SequenceNode: "seq", yaml.MappingNode: "map"}
        plain = type(node)(
            f"tag:yaml.org,2002:{kinds.get(type(node), 'str')}", node.value, node.start_mark, node.end_mark
        )
        return {node.tag: loader.construct_object(plain, deep=True)}

    Loader.add_multi_constructor("!", tagged)
    try:
        return list(yaml.load_all(source, Loader))
    except yaml.YAMLError as error:
        raise ValueError(" ".join(str(error).split())) from error


def _reader(load: Callable[[str], object]) -> Callable[[str, Mapping[str, str]], Document]:
    return lambda source, joins: _document(load(source), source, joins)


read_yaml, read_json, read_toml = _reader(load_yaml), _reader(json.loads), _reader(tomllib.loads)
