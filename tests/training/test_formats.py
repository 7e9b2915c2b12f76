"""Generated files have DLIO's names and sizes, and independent readers accept them."""

import io
import json
import struct
import zipfile
import zlib

import numpy as np
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from storagebench.measure.payload import Payload
from storagebench.mlperf.training import TRAINING_MODELS
from storagebench.workloads.training import formats
from storagebench.workloads.training.accelerator import au_percent, samples_per_second
from storagebench.workloads.training.datagen import measure
from storagebench.workloads.training.order import epoch_order
from storagebench.workloads.training.parquet import ParquetLayout, read_footer
from storagebench.workloads.training.run import most_that_pass
from storagebench.workloads.training.shape import Shape
from storagebench.workloads.training.spec import DatagenSpec

PAYLOAD = Payload("training")
SAMPLES = {
    "npz": ("unet3d", 8, {"record_length_bytes": 4096, "record_length_bytes_stdev": 1024}),
    "jpeg": ("retinanet", 10, {"record_length_bytes": 5000, "num_subfolders_train": 3}),
    "tfrecord": ("resnet50", 4, {"record_length_bytes": 1100, "num_samples_per_file": 5}),
}


def shape_of(model, files=1, **settings):
    return Shape.of(DatagenSpec.parse(settings), TRAINING_MODELS[model], files)


def files_of(shape):
    maker, made = formats.FileMaker(shape, PAYLOAD), {}
    numbers = np.arange(shape.num_files_train, dtype=np.uint32)
    for number, (rows, columns) in enumerate(shape.sides(numbers).tolist()):
        data = bytearray(formats.file_bytes(shape, rows * columns))
        maker.to_write(number, rows, columns).fill(memoryview(data), 0)
        to_read = maker.to_read(number, rows, columns)
        assert to_read.first_mismatch(memoryview(data), 0, sampled=False) is None
        made[shape.keys_under("")(number)] = bytes(data)
    return made


def test_sizes_are_the_published_ones():
    model, files, settings = SAMPLES["npz"]
    sizes = list(map(len, files_of(shape_of(model, files, **settings)).values()))
    assert sizes == [5564, 3671, 4402, 4682, 4426, 5349, 4490, 4813]
    assert measure(shape_of("retinanet")) == (322624, 322624)
    assert measure(shape_of("unet3d", 20000))[0] / 20000 == pytest.approx(146.55e6, rel=0.01)
    assert measure(shape_of("cosmoflow", 20000))[0] / 20000 == pytest.approx(2824067, rel=0.001)
    assert shape_of("resnet50").mean_side ** 2 == 114244
    assert shape_of("dlrm").record_length_bytes == 761
    assert shape_of("flux").record_length_bytes == 2164832
    assert shape_of("unet3d", 1000, num_subfolders_train=100).keys_under("")(7) == (
        "train/007/img_0007_of_1000.npz"
    )


@pytest.mark.parametrize("kind", SAMPLES)
def test_names_sizes_and_headers_are_those_of_dlios_own_datasets(test_data, kind):
    model, files, settings = SAMPLES[kind]
    folder = test_data / "dlio" / kind
    theirs = {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob(f"*.{kind}")}
    ours = files_of(shape_of(model, files, **settings))
    assert {k: len(v) for k, v in ours.items()} == {k: len(v) for k, v in theirs.items()}
    header = {"npz": slice(18, 163), "jpeg": slice(0), "tfrecord": slice(34)}[kind]
    assert all(ours[name][header] == theirs[name][header] for name in ours)


@pytest.mark.parametrize(("sample_bytes", "samples"), [(1, 1), (5000, 3), (1_500_000, 1)])
def test_numpy_opens_an_npz_file(sample_bytes, samples):
    shape = shape_of("unet3d", 2, record_length_bytes=sample_bytes, num_samples_per_file=samples)
    for data, sides in zip(files_of(shape).values(), shape.sides(np.arange(2)), strict=True):
        assert zipfile.ZipFile(io.BytesIO(data)).testzip() is None
        arrays = np.load(io.BytesIO(data))
        assert (arrays["x"].shape, arrays["x"].dtype) == ((*sides, samples), np.uint8)
        assert arrays["y"].tolist() == [0] * samples


def masked_crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32


def protobuf_values(message):
    stream, values = io.BytesIO(message), []
    while stream.read(1):
        digits = [stream.read(1)[0]]
        while digits[-1] > 127:
            digits.append(stream.read(1)[0])
        length = sum((digit & 127) << 7 * at for at, digit in enumerate(digits))
        values.append(stream.read(length))
        assert len(values[-1]) == length
    return values


@pytest.mark.parametrize("side", [1, 10, 11, 128])
def test_an_independent_reader_accepts_a_tfrecord_file(side):
    shape = shape_of("resnet50", record_length_bytes=side * side, num_samples_per_file=3)
    stream = io.BytesIO(*files_of(shape).values())
    for _ in range(3):
        length, length_crc = struct.unpack("<QI", head := stream.read(12))
        message, (crc,) = stream.read(length), struct.unpack("<I", stream.read(4))
        assert (length_crc, crc) == (masked_crc32c(head[:8]), masked_crc32c(message))
        features = dict(map(protobuf_values, protobuf_values(*protobuf_values(message))))
        assert list(features) == [b"image", b"size"]
        assert len(*protobuf_values(*protobuf_values(features[b"image"]))) == side * side
    assert not stream.read()


@pytest.mark.parametrize(
    ("model", "columns"), [("dlrm", ()), ("flux", "a:float32:256 b:int8:3 c:int64 d:float16:2")]
)
def test_pyarrow_opens_a_parquet_file_and_finds_the_ranges_that_we_read(model, columns):
    shape = shape_of(model, num_samples_per_file=21, row_group_size=9, parquet_columns=columns)
    (data,) = files_of(shape).values()
    table = pyarrow.parquet.read_table(io.BytesIO(data))
    table.validate(full=True)
    assert (table.num_rows, table.column_names) == (21, [c.name for c in shape.columns])
    for column in shape.columns:
        values = table[column.name].combine_chunks()
        values = (values.flatten() if column.length > 1 else values).to_numpy()
        assert (values.dtype, len(values)) == (column.value_type, 21 * column.length)
        assert values[: 9 * column.length].tobytes() in data
    for wanted in ((), table.column_names[::2]):
        ours = ParquetLayout.of(shape).read_plan(wanted)
        theirs = read_footer("file", len(data), lambda at, n: data[at : at + n], wanted)
        assert list(ours.footer.each()) == list(theirs.footer.each())
        assert [(g.rows, list(g.ranges.each())) for g in ours.groups] == [
            (g.rows, list(g.ranges.each())) for g in theirs.groups
        ]


def test_the_data_neither_deduplicates_nor_compresses():
    made = files_of(shape_of("unet3d", 6, record_length_bytes=600_000)).values()
    blocks = [data[at : at + 4096] for data in made for at in range(4096, len(data) - 8192, 4096)]
    assert len(set(blocks)) == len(blocks)
    assert len(zlib.compress(b"".join(made), 1)) > sum(map(len, made))


def test_the_order_is_the_observed_one():
    assert epoch_order(10, 1, 0, 1, 123).tolist() == [9, 7, 5, 0, 4, 6, 1, 3, 2, 8]
    assert epoch_order(10, 1, 0, 2, 123).tolist() == [5, 7, 8, 0, 4, 6, 1, 3, 2, 9]
    orders = [epoch_order(8, 2, rank, epoch, 123).tolist() for epoch in (1, 2) for rank in (0, 1)]
    assert orders == [[5, 0, 6, 3], [7, 1, 4, 2], [7, 6, 1, 3], [0, 4, 2, 5]]
    assert epoch_order(7, 2, 1, 3, None).tolist() == [1, 3, 5]


@pytest.mark.slow
@given(st.integers(1, 5), st.integers(5, 40))
def test_the_order_is_that_of_ranks_that_really_exchange_their_lists(ranks, files):
    lists = [list(range(rank, files, ranks))[: files // ranks] for rank in range(ranks)]
    for epoch in (1, 2, 3):
        for own in lists:
            np.random.RandomState(9 + epoch).shuffle(own)
        lists = [
            [
                f
                for s, sent in enumerate(lists)
                for at, f in enumerate(sent)
                if (at + s) % ranks == r
            ]
            for r in range(ranks)
        ]
        for rank, own in enumerate(lists):
            np.random.RandomState(9 + epoch + 31 * rank).shuffle(own)
            assert epoch_order(files, ranks, rank, epoch, 9).tolist() == own


@pytest.mark.parametrize(
    ("kind", "batch_size", "edition"),
    [("npz", 1, "v3.0"), ("jpeg", 3, "v3.0"), ("tfrecord", 3, "v2.0"), ("parquet", 4, "v3.0")],
)
def test_the_formulas_give_dlios_figures(test_data, kind, batch_size, edition):
    folder = test_data / "dlio" / kind / "results"
    metric = json.loads((folder / "summary.json").read_text())["metric"]
    outputs = [json.loads(path.read_text()) for path in folder.glob("*_output.json")]
    for at, epoch in enumerate("12"):
        au, rate = [], 0
        for block in (
            {k: v["block1"] for k, v in o[epoch].items() if "block1" in v} for o in outputs
        ):
            # DLIO does not record the epoch's time, so AU comes from the time that its rate
            # implies, and the rate from the time that its AU implies.
            steps, compute = len(block["compute"]), sum(block["compute"][1:])
            seconds = samples_per_second(steps, batch_size, 1, edition) / block["throughput"]
            au.append(au_percent(compute, seconds))
            rate += samples_per_second(steps, batch_size, 100 * compute / block["au"], edition)
        assert np.mean(au) == pytest.approx(metric["train_au_percentage"][at])
        assert rate == pytest.approx(metric["train_throughput_samples_per_second"][at])


@given(st.integers(0, 80), st.integers(1, 70))
def test_the_search_finds_the_most_in_few_trials(fed, limit):
    tried = []
    assert most_that_pass(lambda n: tried.append(n) or n <= fed, limit) == min(fed, limit)
    assert len(set(tried)) == len(tried) <= 2 * limit.bit_length()
