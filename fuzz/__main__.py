"""`python -m fuzz TARGET [libFuzzer flags]`. The corpus and any finding are kept in build/fuzz/TARGET."""

import contextlib
import random
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["collector", "otel_bridge"]):
    from fuzz import seeds, targets


def _mutate_json(body: bytes, max_size: int, seed: int) -> bytes:
    chance = random.Random(seed)
    if chance.random() < 0.8:
        with contextlib.suppress(ValueError, RecursionError):
            return seeds.mutated_json(body, chance)[:max_size]
    return bytes(atheris.Mutate(body, max_size))


def main() -> None:
    name, *flags = sys.argv[1:] or [""]
    if name not in targets.TARGETS:
        sys.exit(f"usage: python -m fuzz {'|'.join(targets.TARGETS)} [libFuzzer flags]")
    corpus = Path("build/fuzz", name, "corpus")
    corpus.mkdir(parents=True, exist_ok=True)
    starts = {
        "json": seeds.json_seeds(),
        "native": seeds.json_seeds() + seeds.protobuf_seeds(),
        "redaction": seeds.text_seeds(),
    }.get(name, seeds.protobuf_seeds())
    for number, seed in enumerate(starts):
        (corpus / f"seed-{number}").write_bytes(seed)
    defaults = [f"-artifact_prefix={corpus.parent}/", "-max_len=16384", "-timeout=10"]
    mutator = {"custom_mutator": _mutate_json} if name == "json" else {}
    atheris.Setup([sys.argv[0], *defaults, *flags, str(corpus)], targets.TARGETS[name], **mutator)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
