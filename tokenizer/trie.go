package tokenizer

import "bytes"

// trie holds added tokens by the bytes of their text.
type trie struct {
	token    *addedToken
	edges    []byte
	children []*trie // one for each edge
}

func (t *trie) child(edge byte) *trie {
	if i := bytes.IndexByte(t.edges, edge); i >= 0 {
		return t.children[i]
	}
	return nil
}

func (t *trie) insert(text string, token *addedToken) {
	for _, edge := range []byte(text) {
		if t.child(edge) == nil {
			t.edges = append(t.edges, edge)
			t.children = append(t.children, &trie{})
		}
		t = t.child(edge)
	}
	t.token = token
}

// longest returns the longest token that text starts with, or nil, and its length.
func (t *trie) longest(text string) (token *addedToken, length int) {
	for i := range len(text) {
		t = t.child(text[i])
		if t == nil {
			break
		}
		if t.token != nil {
			token, length = t.token, i+1
		}
	}
	return token, length
}

// hasPrefix reports whether a token starts with text.
func (t *trie) hasPrefix(text string) bool {
	for i := 0; i < len(text) && t != nil; i++ {
		t = t.child(text[i])
	}
	return t != nil
}
