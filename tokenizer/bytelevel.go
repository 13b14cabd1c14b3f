package tokenizer

import "strings"

// A byte-level vocabulary spells each byte as a visible character: as itself if it is one in Latin-1,
// and otherwise as the next free character from U+0100 on. So a space is "Ġ".
var charOfByte, byteOfChar = byteAlphabet()

func byteAlphabet() (chars [256]rune, bytes map[rune]byte) {
	bytes = map[rune]byte{}
	free := rune(0x100)
	for b := range chars {
		chars[b] = rune(b)
		if b <= ' ' || 0x7F <= b && b <= 0xA0 || b == 0xAD {
			chars[b] = free
			free++
		}
		bytes[chars[b]] = byte(b)
	}
	return chars, bytes
}

// spellBytes writes the bytes of text in that alphabet.
func spellBytes(text string) string {
	var spelt strings.Builder
	spelt.Grow(2 * len(text))
	for i := range len(text) {
		spelt.WriteRune(charOfByte[text[i]])
	}
	return spelt.String()
}

// appendSpeltBytes undoes spellBytes. An added token need not be in the alphabet, and then stands for itself.
func appendSpeltBytes(bytes []byte, token string) []byte {
	start := len(bytes)
	for _, r := range token {
		b, ok := byteOfChar[r]
		if !ok {
			return append(bytes[:start], token...)
		}
		bytes = append(bytes, b)
	}
	return bytes
}
