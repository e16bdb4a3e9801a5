"""Made-up files in the official layouts. An image's brightness tells its class, so labels can be checked."""

import gzip
import struct
import zlib

import numpy as np
import torch
from PIL import Image

KEY = (1, "test", 0)


def level(label):
    return 20 + 20 * np.asarray(label)


def label_of(x):
    """x [n, ...] as stored -> the class that `level` encoded."""
    return ((x.flatten(1).float().median(1).values - 20) / 20).round().long()


def flat(labels, *shape):
    """[n, *shape], each at its label's level."""
    return np.broadcast_to(level(labels).reshape(-1, *[1] * len(shape)), (len(labels), *shape)).astype(
        np.uint8
    )


def write_mnist(folder, train, test):
    folder.mkdir(parents=True, exist_ok=True)
    for prefix, rows in (("train", train), ("t10k", test)):
        digits = np.arange(rows) % 10
        files = {
            "images-idx3": struct.pack(">4I", 2051, rows, 28, 28) + flat(digits, 28, 28).tobytes(),
            "labels-idx1": struct.pack(">2I", 2049, rows) + digits.astype(np.uint8).tobytes(),
        }
        for kind, content in files.items():
            (folder / f"{prefix}-{kind}-ubyte.gz").write_bytes(gzip.compress(content, 1))


def write_image(path, label, side=12):
    """With a little noise of its own, so that no two files are the same."""
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(zlib.crc32("/".join(path.parts[-4:]).encode())).integers(
        -5, 6, (side, side, 3)
    )
    Image.fromarray((level(label) + noise).astype(np.uint8)).save(path, quality=100)


def write_folders(top, domains, classes, each=3, ending=".png"):
    for domain in domains:
        for label, name in enumerate(classes):
            for number in range(each):
                write_image(top / domain / name / f"pic_{number}{ending}", label)


def everything(part):
    return part.x[torch.arange(len(part))]


def parts(draw):
    return [part for environment in draw.environments for part in environment.parts().values()]


def sizes(draw):
    return {each.name: sum(map(len, each.parts().values())) for each in draw.environments}


def assert_no_leak(draw):
    """No source is in two kinds of part, in whichever environments."""
    fit, validation, test = (
        {source for environment in draw.environments for source in environment.parts()[kind].source.tolist()}
        for kind in ("fit", "validation", "test")
    )
    assert fit and validation and test
    assert not fit & validation and not fit & test and not validation & test


def assert_sound(data_set, root, period=None):
    """Prepare and draw; shapes, labels and parts are as promised. `period`: levels repeat every so many."""
    record = data_set.prepare(root)
    draw = data_set.draw(root, KEY)
    signature = data_set.signature(root)
    assert data_set.missing(root) == []
    assert str(root.parent) not in str(record)
    assert ([e.name for e in draw.training], [e.name for e in draw.unseen]) == data_set.environments()
    assert draw.classes == signature.classes
    for part in parts(draw):
        assert draw.inputs(part, torch.arange(1)).shape[1:] == signature.shape
        assert torch.equal(label_of(everything(part)), part.y % (period or draw.classes))
    assert_no_leak(draw)
    return record, draw
