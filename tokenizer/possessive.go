package tokenizer

import (
	"regexp"
	"strings"
)

// patternPart matches one part of a pattern: a quantifier, the start of a group, or else an
// escape, a class or a character.
var patternPart = regexp.MustCompile(`(?s)([?*+]|\{\d*,?\d+\}|\{\d+,\})|\(\??|` +
	`\\(?:[pPx]\{[^}]*\}|x[[:xdigit:]]{2}|u[[:xdigit:]]{4}|.)|\[\^?\]?(?:\\.|[^\]\\])*\]|.`)

// withoutPossessives spells the possessive quantifiers X?+, X*+ and X++ as atomic groups, which regexp2 has.
// To Oniguruma, which the tokenizers library uses, X{1,3}+ is not possessive, but repeats X{1,3}.
func withoutPossessives(pattern string) string {
	var (
		spelt      string
		groups     []int  // where the open ones start
		atom       int    // where the last thing that a quantifier could follow starts
		quantifier string // that follows it
	)
	for _, match := range patternPart.FindAllStringSubmatch(pattern, -1) {
		part := match[0]
		switch {
		case part == "+" && strings.HasPrefix(quantifier, "{"):
			spelt = spelt[:atom] + "(?:" + spelt[atom:] + ")"
		case part == "+" && quantifier != "":
			spelt = spelt[:atom] + "(?>" + spelt[atom:]
			part = ")"
		case match[1] != "":
		case part[0] == '(':
			groups = append(groups, len(spelt))
		case part == ")" && len(groups) > 0:
			atom = groups[len(groups)-1]
			groups = groups[:len(groups)-1]
		default:
			atom = len(spelt)
		}
		spelt += part
		quantifier = ""
		if part == match[1] {
			quantifier = part
		}
	}
	return spelt
}
