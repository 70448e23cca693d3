"""Finds the name of all that a pmd/*/hw folder declares. The compiler supplies the values."""

import re
from dataclasses import dataclass, field


@dataclass
class Declarations:
    layouts: dict = field(default_factory=dict)  # name -> its fields
    structs: dict = field(default_factory=dict)  # name -> its members, but the reserved ones
    enums: dict = field(default_factory=dict)  # name -> its enumerators
    constants: list = field(default_factory=list)

    def add_layout(self, match, _scope):
        self.layouts[match[1]] = re.findall(r"\([\w<>]+, (\w+),", match[2])

    def add_alias(self, match, _scope):
        if not re.fullmatch(r"Be\d+", match[2]):
            self.layouts[match[1]] = self.layouts[match[2]]

    def add_enum(self, match, _scope):
        self.enums[match[1]] = re.findall(r"\((\w+),", match[2])

    def add_plain_enum(self, match, _scope):
        self.enums[match[1]] = re.findall(r"(?:^|,)\s*(\w+)", match[2])

    def add_struct(self, match, _scope):
        data = re.sub(r"[^;{}]*\) const \{[^{}]*\}", "", match[2])
        members = [re.search(r"(\w+)(?: = .*)?$", member.strip())[1]
                   for member in data.split(";")[:-1]]
        self.structs[match[1]] = [name for name in members if not name.startswith("reserved")]

    def add_constant(self, match, scope):
        self.constants.append(scope + match[1])

    def add_namespace(self, match, _scope):
        self.read(match[2], "" if "::" in match[1] else match[1] + "::")

    def skip(self, match, scope):
        pass

    def read(self, text, scope=""):
        """Refuses what it does not understand, so that nothing goes unchecked."""
        forms = [
            (r"namespace ([\w:]+) \{(.*?)\} END_OF_\1\b", self.add_namespace),
            (r"RDMADEV_(?:LITTLE_)?LAYOUT\((\w+),(.*?)\);", self.add_layout),
            (r"RDMADEV_NAMED_ENUM\((\w+),(.*?)\);", self.add_enum),
            (r"enum (?:class )?(\w+) : \w+ \{(.*?)\};", self.add_plain_enum),
            (r"using (\w+) = (\w+);", self.add_alias),
            (r"(?:struct|union) (?:\[\[\S+ )?(\w+) \{(.*?)\n\};", self.add_struct),
            (r"inline constexpr [\w:]+(?:<.*?>)? (\w+) ?[={].*?;", self.add_constant),
            (r"static_assert\(.*?\);|constexpr [\w:]+ \w+\([^{]*\{(?:[^{}]|\{[^{}]*\})*\}",
             self.skip),
        ]
        while text := text.lstrip():
            for pattern, add in forms:
                if match := re.match(pattern, text, re.S):
                    add(match, scope)
                    text = text[match.end():]
                    break
            else:
                raise ValueError(f"teach {__file__} this declaration: {text[:120]}")


def find(headers):
    declarations = Declarations()
    for header in headers:
        text = re.sub(r"\}  // namespace ", "} END_OF_", header.read_text())
        declarations.read(re.sub(r"//.*|^#.*", "", text, flags=re.M))
    return declarations
