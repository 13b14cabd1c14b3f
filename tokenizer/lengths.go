package tokenizer

// ByteLengths returns the bytes of text that each id stands for, which is none for a special token.
// A loss in bits, divided by the bytes of the tokens that it covers, can be compared between tokenizers.
func (t *Tokenizer) ByteLengths() []int {
	lengths := make([]int, len(t.tokens))
	for id, token := range t.tokens {
		text := t.decoder.replace(token.text, false)
		_, isByte := t.decoder.fallbackByte(text)
		switch {
		case token.special:
		case isByte:
			lengths[id] = 1
		case t.decoder.byteLevel:
			lengths[id] = len(appendSpeltBytes(nil, text))
		default:
			lengths[id] = len(text)
		}
	}
	return lengths
}
