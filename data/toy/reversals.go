package toy

import (
	"fmt"
	"slices"
)

// Reversals are tasks of the kind "12345=" → "54321", with at least five digits. No two begin
// with the same five. Their MaxTokens is for a tokenizer that has a token for each digit.
func Reversals(digits int) Set {
	const name, count, heldOut = "reversals", 100_000, 1000
	r := random(name, 0)
	numbers := r.Perm(count)
	write := func(i int) row {
		text := fmt.Appendf(nil, "%05d", numbers[i])
		for len(text) < digits {
			text = append(text, byte('0'+r.IntN(10)))
		}
		prompt := string(text) + "="
		slices.Reverse(text)
		return row{Prompt: prompt, Answer: string(text)}
	}
	return Set{
		HeldOut: generate(name, 0, heldOut, write), Train: generate(name, heldOut, count, write),
		Reward: "exact", MaxTokens: max(digits, 5) + 1,
	}
}
