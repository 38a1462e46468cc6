"""What OpenCV's `FileStorage` or ROS saved, as a tree of dictionaries, lists and text."""

import re
from typing import Any
from xml.etree import ElementTree

import yaml

from mp3d_jax.errors import Mp3dError


def parse_storage(text: str) -> Any:
    try:
        if text.lstrip().startswith("<"):
            return _tree(ElementTree.fromstring(text.lstrip()))
        # OpenCV's header is not YAML's, and its JSON has comments. What is left is YAML.
        text = re.sub(r"(?m)^%YAML[^\r\n]*|(?<!\S)//[^\r\n]*", "", text.expandtabs(2))
        # This loader builds no objects, and passes over tags such as !!opencv-matrix.
        return next(filter(None, yaml.load_all(text, yaml.BaseLoader)), None)
    except yaml.MarkedYAMLError as error:
        line = f" in line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise _invalid(f"{error.problem}{line}") from error
    except (yaml.YAMLError, ElementTree.ParseError, ValueError, RecursionError) as error:
        raise _invalid(str(error).partition("\n")[0]) from error


def _invalid(cause: str) -> Mp3dError:
    return Mp3dError(f"is not valid YAML, XML or JSON ({cause}). Mend it, or save it again.")


def _tree(element: ElementTree.Element) -> Any:
    return {child.tag: _tree(child) for child in element} if len(element) else element.text or ""
