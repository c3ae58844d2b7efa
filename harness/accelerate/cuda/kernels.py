"""Depthwise convolution in Triton, on contiguous (image, row, column, channel) tensors.

A program takes a block of rows by channels, and keeps a strip of columns in registers. Each value
that it loads then serves every tap of a kernel's row. Sums are in fp32, and none is atomic.
"""

import triton
import triton.language as tl


@triton.jit
def convolve(
    x: tl.tensor,
    taps: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    x_height: tl.tensor,
    x_width: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    channels: tl.tensor,
    SIZE: tl.constexpr,
    STRIDE: tl.constexpr,
    SPREAD: tl.constexpr,
    STRIP: tl.constexpr,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    """Reads `x` as if `SPREAD` - 1 zeros followed each value, as a stride's input gradient needs.

    `rows` counts those of all output images. `STRIP` is a multiple of `SPREAD`.
    """
    strips = tl.cdiv(width, STRIP)
    first = tl.program_id(0) % strips * STRIP
    row = (tl.program_id(0) // strips * ROWS + tl.arange(0, ROWS)[:, None]).to(tl.int64)
    channel = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    real = (row < rows) & (channel < channels)

    start = tl.load(bias + channel, channel < channels) + tl.zeros((ROWS, CHANNELS), tl.float32)
    sums = (start,) * STRIP
    for i in range(SIZE):
        spread_row = row % height * STRIDE + i - SIZE // 2
        met = real & (spread_row >= 0) & (spread_row % SPREAD == 0)
        met &= spread_row < x_height * SPREAD
        line = x + (row // height * x_height + spread_row // SPREAD) * x_width * channels + channel
        values = _columns(line, met, first * STRIDE, x_width, channels, SIZE, STRIDE, SPREAD, STRIP)
        for j in tl.static_range(SIZE):
            tap = tl.load(taps + (i * SIZE + j) * channels + channel, channel < channels)
            updated = ()
            for s in tl.static_range(STRIP):
                if (s * STRIDE + j + SPREAD * SIZE - SIZE // 2) % SPREAD == 0:
                    updated += (sums[s] + tap * values[s * STRIDE + j],)
                else:
                    updated += (sums[s],)
            sums = updated
    for s in tl.static_range(STRIP):
        place = out + (row * width + first + s) * channels + channel
        tl.store(place, sums[s].to(out.dtype.element_ty), real & _within(first + s, width))


@triton.jit
def correlate(
    x: tl.tensor,
    grad: tl.tensor,
    sums: tl.tensor,
    rows: tl.tensor,
    x_height: tl.tensor,
    x_width: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    channels: tl.tensor,
    SIZE: tl.constexpr,
    STRIDE: tl.constexpr,
    STRIP: tl.constexpr,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    """One row of the weight's gradient over one block of rows: `sums` is (block, tap, channel)."""
    block, i = tl.program_id(0) // SIZE, tl.program_id(0) % SIZE
    row = (block * ROWS + tl.arange(0, ROWS)[:, None]).to(tl.int64)
    channel = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    x_row = row % height * STRIDE + i - SIZE // 2
    met = (row < rows) & (channel < channels) & (x_row >= 0) & (x_row < x_height)
    line = x + (row // height * x_height + x_row) * x_width * channels + channel

    found = (tl.zeros((ROWS, CHANNELS), tl.float32),) * SIZE
    first = 0
    while first < width:
        values = _columns(line, met, first * STRIDE, x_width, channels, SIZE, STRIDE, 1, STRIP)
        for s in tl.static_range(STRIP):
            place = grad + (row * width + first + s) * channels + channel
            value = tl.load(place, met & _within(first + s, width), 0).to(tl.float32)
            updated = ()
            for j in tl.static_range(SIZE):
                updated += (found[j] + value * values[s * STRIDE + j],)
            found = updated
        first += STRIP
    for j in tl.static_range(SIZE):
        result = sums + (tl.program_id(0).to(tl.int64) * SIZE + j) * channels + channel
        tl.store(result, tl.sum(found[j], axis=0, keep_dims=True), channel < channels)


@triton.jit
def _columns(
    line: tl.tensor,
    met: tl.tensor,
    first: tl.tensor,
    width: tl.tensor,
    channels: tl.tensor,
    SIZE: tl.constexpr,
    STRIDE: tl.constexpr,
    SPREAD: tl.constexpr,
    STRIP: tl.constexpr,
) -> tl.tuple:
    """All that a strip's taps meet in one row. The compiler drops the loads that go unused."""
    values = ()
    for offset in tl.static_range((STRIP - 1) * STRIDE + SIZE):
        column = first + offset - SIZE // 2
        inside = met & _within(column, width * SPREAD)
        values += (tl.load(line + column // SPREAD * channels, inside, 0).to(tl.float32),)
    return values


@triton.jit
def _within(column: tl.tensor, width: tl.tensor) -> tl.tensor:
    """Compares as a block, since Triton's interpreter spreads a scalar's truth as an integer."""
    block = column + tl.zeros((1, 1), tl.int32)
    return (block >= 0) & (block < width)
