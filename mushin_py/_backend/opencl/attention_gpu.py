"""The GPU's attention for a few queries: a work-group for each, which reads only the keys that it sees."""

from __future__ import annotations

from collections.abc import Sequence

from mushin_py._backend.opencl.attention import AttentionParts
from mushin_py._backend.opencl.attention_tiles import print_tiles
from mushin_py._backend.opencl.launch import Launch
from mushin_py._backend.opencl.printer import fill
from mushin_py._compile.stage import Allocation, Invocation
from mushin_py._compile.target import Target
from mushin_py._composite.attention import FEW_QUERIES
from mushin_py._graph.sizes import estimate

# The items take a key each for the scores, and then columns of the values. The running sums are scaled down
# whenever the greatest score so far grows.
_KERNEL = """
__local float own[$width], weights[$items];
const int lane = get_local_id(0);
const index_t unit = get_group_id(0), head = unit / queries, row = unit % queries;
$find
for (int at = lane; at < width; at += $items) own[at] = scale * $query;
float peak = -INFINITY, total = 0, sums[$columns] = {0};
const index_t seen = min((long)keys, (long)row + offset + 1);
for (index_t first = 0; first < seen; first += $items) {
const int count = min((long)$items, (long)seen - first);
barrier(CLK_LOCAL_MEM_FENCE);
float score = -INFINITY;
if (lane < count) {
score = 0;
for (int at = 0; at < width; ++at) score += own[at] * $key;
$masks
}
weights[lane] = score;
barrier(CLK_LOCAL_MEM_FENCE);
const float before = peak;
for (int at = 0; at < count; ++at) peak = weights[at] > peak ? weights[at] : peak;
const float shift = peak == -INFINITY ? 0 : peak, fading = exp(before - shift);
barrier(CLK_LOCAL_MEM_FENCE);
weights[lane] = exp(score - shift);
barrier(CLK_LOCAL_MEM_FENCE);
float added = 0;
for (int at = 0; at < count; ++at) added += weights[at];
total = total * fading + added;
for (int part = 0; part < $columns; ++part) {
const int column = min((long)(part * $items + lane), (long)value_width - 1);
added = 0;
for (int at = 0; at < count; ++at) added += weights[at] * $value;
sums[part] = sums[part] * fading + added;
}
}
const float reciprocal = total == 0 ? 0 : 1 / total;
for (int part = 0; part < $columns; ++part) {
const int column = part * $items + lane;
if (column < value_width) $output[unit * value_width + column] = sums[part] * reciprocal;
}
if (lane == 0) $peaks[unit] = peak == -INFINITY ? 0 : peak, $reciprocals[unit] = reciprocal;
"""


def print_attention(call: Invocation, buffers: Sequence[Allocation], target: Target) -> Launch:
    if call.parameter.name != "attention" or estimate(call.shapes[0][-2]) > FEW_QUERIES:
        return print_tiles(call, buffers, target)
    parts, items = AttentionParts(call, buffers, 1), min(64, target.work_group_size)
    element = parts.element
    body = fill(
        _KERNEL,
        find=parts.find,
        items=items,
        width=parts.width,
        columns=-(-parts.value_width // items),
        query=element("query", "row", "at"),
        key=element("key", "(first + lane)", "at"),
        value=element("value", "(first + at)", "column"),
        masks=[parts.masked(mask, element(mask.name, "row", "(first + lane)")) for mask in parts.masks],
        **dict(zip(("output", "peaks", "reciprocals"), parts.results, strict=True)),
    )
    return parts.printer.finish("attention", body, parts.heads * parts.queries, items)
