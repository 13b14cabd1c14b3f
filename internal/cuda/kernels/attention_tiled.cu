// The portable forward pass of attention on tensor cores, for training and prompts.
// variant HEAD_DIM: 16 32 48 64 80 96 112 128 256
#if __CUDA_ARCH__ >= 800
#include "attention_softmax.cuh"
#include "attention_tiles.cuh"

// A block owns one tile of queries of one head. Values arrive while it scores keys, and the next keys while
// it adds values.
template <class Source>
DEVICE void attendTile(const Attention& p, const OwnQueries& own, const Source& keySource, const Source& valueSource) {
    Tile* tiles = sharedMemory<Tile[WIDE ? 3 : 2]>();
    Tile &keys = tiles[0], &values = tiles[1], &queries = tiles[WIDE ? 2 : 1];
    const Span& span = own.span;
    const bool hasRows = warpRow() < span.length;
    const float toScore = p.toScore();

    fetchHead(queries, p.q, span, own.head);
    own.fetchSeen(keys, keySource, own.firstKey());
    awaitCopies();
    const Operand<!WIDE> q(queries);

    Spare spare;
    Softmax<1> softmax = {spare.blocks};
    Sums<DIM> sums = {};
    for (int first = own.firstKey(); first < own.to; first += TILE) {
        Sums<TILE> weights;
        awaitCopies();
        own.fetchSeen(values, valueSource, first);
        if (hasRows) {
            dotRows(weights, q, keys);
            hideKeys(weights, span.position - first, p.window);
            softmax.weigh(weights, toScore, first > own.from && startsStretch(first));
            softmax.fade(sums);
        }
        awaitCopies();
        if (first + TILE < own.to) own.fetchSeen(keys, keySource, first + TILE);
        if (hasRows) addWeightedRows(sums, weights, values);
    }
    if (hasRows) softmax.write(p, span, own.head, sums);
}

constexpr int BLOCKS_AT_ONCE = DIM <= 64 ? 4 : WIDE ? 2 : 3;

KERNEL __launch_bounds__(TILE_THREADS, BLOCKS_AT_ONCE) attend(const __grid_constant__ Attention p) {
    const OwnQueries own(p);
    const Placement placement = placementOf(p, own.span);
    attendTile<PackedSource>(p, own, {p.k, own.kvHead, placement}, {p.v, own.kvHead, placement});
}

KERNEL __launch_bounds__(TILE_THREADS, BLOCKS_AT_ONCE) attendPaged(const __grid_constant__ Attention p) {
    const OwnQueries own(p);
    attendTile<PagedSource>(p, own, {p, 2 * own.kvHead, own.span.source}, {p, 2 * own.kvHead + 1, own.span.source});
}
#endif
