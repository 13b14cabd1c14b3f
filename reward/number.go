package reward

import (
	"math/big"
	"regexp"
	"strings"
)

const unsigned = `(?:(?:[1-9]\d{0,2}(?:,\d{3})+\b|\d+)(?:\.\d+)?|\.\d+)`

var (
	// The exponent is short, so that no completion can ask for a number that fills the memory.
	wholeNumber = regexp.MustCompile(`^(?:([-+]?)\p{Sc} ?|\p{Sc} ?([-+])|([-+]?))` +
		`(` + unsigned + `(?:[eE][-+]?\d{1,3})?)(?: ?\p{Sc})?\.?$`)
	numberInText = regexp.MustCompile(`(?:\B-)?` + unsigned)

	minusSigns = strings.NewReplacer("\u2212", "-")
)

// parseNumber reads a number exactly. It may have commas between its thousands, a currency sign and a full stop.
func parseNumber(text string) (*big.Rat, bool) {
	parts := wholeNumber.FindStringSubmatch(minusSigns.Replace(strings.TrimSpace(text)))
	if parts == nil {
		return nil, false
	}
	return new(big.Rat).SetString(strings.ReplaceAll(strings.Join(parts[1:], ""), ",", ""))
}

func sameNumber(a, b string) bool {
	x, xOK := parseNumber(a)
	y, yOK := parseNumber(b)
	return xOK && yOK && x.Cmp(y) == 0
}

// contains reports whether answer is in text, at a place where neither of its ends cuts another number in two.
func contains(text, answer string) bool {
	text, answer = minusSigns.Replace(text), minusSigns.Replace(answer)
	withinNumber := make([]bool, len(text)+1)
	for _, span := range numberInText.FindAllStringIndex(text, -1) {
		if !sameNumber(text[span[0]:span[1]], answer) {
			for i := span[0] + 1; i < span[1]; i++ {
				withinNumber[i] = true
			}
		}
	}
	for i := range len(text) {
		if strings.HasPrefix(text[i:], answer) && !withinNumber[i] && !withinNumber[i+len(answer)] {
			return true
		}
	}
	return false
}
