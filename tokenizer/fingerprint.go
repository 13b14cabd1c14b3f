package tokenizer

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"slices"

	"github.com/logitless/logitless/tokenizer/internal/template"
)

// fingerprint digests what t was built from. Checkpoints record the result, so it must never change for the same files.
func fingerprint(t *Tokenizer, s *spec) string {
	digest := sha256.New()
	encoder := json.NewEncoder(digest)
	write := func(values ...any) { _ = encoder.Encode(values) } // they are plain data, and a hash takes everything

	texts := make([]string, len(t.tokens))
	for id, token := range t.tokens {
		texts[id] = token.text
	}
	m := s.model
	write(texts, m.Merges, m.Unknown, m.FuseUnknown, m.ByteFallback, m.WholeWords)
	for _, content := range slices.Sorted(maps.Keys(t.added)) {
		a := t.added[content]
		write(content, a.Special, a.Normalized, a.SingleWord, a.LStrip, a.RStrip)
	}
	for _, p := range s.normalizers {
		write(p.Type, p.Prepend, p.Pattern.String, p.Content)
	}
	for _, p := range s.preTokenizers {
		write(p.Type, p.Pattern.String, p.Pattern.Regex, p.Behavior, p.Invert, p.IndividualDigits)
		write(unlessFalse(p.UseRegex), p.Replacement, p.prependScheme(), unlessFalse(p.Split))
	}
	for _, r := range t.decoder.replacements {
		write(r.old, r.text, r.firstText)
	}
	write(t.decoder.byteLevel, t.decoder.byteFallback, t.decoder.strip, t.decoder.stripCount)
	write(t.frame.before, t.frame.after, t.roles, t.literal)
	for _, name := range slices.Sorted(maps.Keys(t.templates.byName)) {
		write(name, template.Canonical(t.templates.byName[name].source))
	}
	return hex.EncodeToString(digest.Sum(nil))
}
