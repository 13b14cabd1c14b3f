package train

import (
	"math/bits"
	"math/rand/v2"
)

// Order is a seeded order of Len items that goes on without end. Each epoch has every item
// once, in an order of its own. It takes no memory, however many items there are.
type Order struct {
	Len  int
	Seed int64
}

// At returns the item at a position, counted from 0. Len must be at least 1.
func (o Order) At(position int) int {
	epoch, item := position/o.Len, uint64(position%o.Len)
	var keys [8]uint64
	random := rand.NewPCG(uint64(o.Seed), uint64(epoch))
	for i := range keys {
		keys[i] = random.Uint64()
	}
	// A Feistel network shuffles the numbers below a power of four. Following its cycle
	// until the result is an item again shuffles the items.
	half := max((bits.Len(uint(o.Len-1))+1)/2, 2)
	mask := uint64(1)<<half - 1
	for {
		left, right := item>>half, item&mask
		for _, key := range keys {
			left, right = right, left^rand.NewPCG(key, right).Uint64()&mask
		}
		item = left<<half | right
		if item < uint64(o.Len) {
			return int(item)
		}
	}
}
