"""Which of a column of keys pass a delta filter."""


def with_first_segment(keys: list[str], names: set[str]) -> list[int]:
    if len(names) == 1:
        name = next(iter(names))
        if ":" in name:
            return []
        prefix = name + ":"
        return [at for at in range(len(keys)) if keys[at].startswith(prefix) or keys[at] == name]
    return [at for at in range(len(keys)) if keys[at].partition(":")[0] in names]


def with_segment_at(keys: list[str], index: int, names: set[str]) -> list[int]:
    places: list[int] = []
    for at in range(len(keys)):
        segments = keys[at].split(":")
        if -len(segments) <= index < len(segments) and segments[index] in names:
            places.append(at)
    return places


def with_prefix(keys: list[str], prefix: str) -> list[int]:
    return [at for at in range(len(keys)) if keys[at].startswith(prefix)]


def among(column: list[str], names: set[str]) -> list[int]:
    return [at for at in range(len(column)) if column[at] in names]
