package tokenizer

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// decoder says how tokens become text.
type decoder struct {
	replacements []replacement
	byteLevel    bool   // a token spells bytes
	byteFallback bool   // a token such as <0x0A> is a byte
	strip        string // the character that encoding put before the text
	stripCount   int
}

// replacement replaces a string in each token. In a text's first token it may become something else.
type replacement struct{ old, text, firstText string }

// decoderOrder is the order in which the parts of a decoder must come. In any other, a token could change the text of
// earlier ones.
var decoderOrder = map[string]int{
	"Replace": 1, "Metaspace": 1, "ByteFallback": 2, "ByteLevel": 2, "Fuse": 3, "Strip": 4,
}

func newDecoder(parts []*part) (d decoder, err error) {
	if len(parts) == 0 {
		return d, errors.New("it has no decoder, so ids cannot be turned into text")
	}
	previous := ""
	for _, p := range parts {
		order := decoderOrder[p.Type]
		if order == 0 {
			return d, unsupported("decoder", p.Type)
		}
		if order <= decoderOrder[previous] && decoderOrder[previous] > 1 {
			return d, fmt.Errorf("the decoder %q is not supported after %q", p.Type, previous)
		}
		if err := d.add(p, previous); err != nil {
			return d, err
		}
		previous = p.Type
	}
	return d, nil
}

func (d *decoder) add(p *part, previous string) error {
	switch p.Type {
	case "Replace":
		d.replacements = append(d.replacements, replacement{p.Pattern.String, p.Content, p.Content})
		return checkReplace(p)
	case "Metaspace":
		r := replacement{old: p.Replacement, text: " "}
		if p.prependScheme() == "never" {
			r.firstText = " "
		}
		d.replacements = append(d.replacements, r)
		return checkMetaspace(p)
	case "ByteFallback":
		d.byteFallback = true
	case "ByteLevel":
		d.byteLevel = true
	case "Strip":
		if previous != "Fuse" || p.Stop != 0 || p.Content == "" {
			return errors.New(`the decoder "Strip" is supported only after "Fuse", and only at the start of the text`)
		}
		d.strip, d.stripCount = p.Content, p.Start
	}
	return nil
}

func (d *decoder) replace(token string, first bool) string {
	for _, r := range d.replacements {
		if first {
			r.text = r.firstText
		}
		token = strings.ReplaceAll(token, r.old, r.text)
	}
	return token
}

// fallbackByte returns the byte that a token stands for, if it stands for one.
func (d *decoder) fallbackByte(token string) (byte, bool) {
	if !d.byteFallback || len(token) != len("<0x00>") || !strings.HasPrefix(token, "<0x") || token[5] != '>' {
		return 0, false
	}
	b, err := strconv.ParseUint(token[3:5], 16, 8)
	return byte(b), err == nil
}
