package data

import (
	"errors"
	"fmt"
	"strconv"
)

// IDs returns the tokens of each row: its "ids", or those of its "text", or else those of its chat with a generation
// prompt.
func (e Encoder) IDs(rows Rows) ([][]int, error) {
	r := e.newReader()
	return Map(rows, func(row Row) ([]int, error) {
		ids, err := r.ids(row)
		switch context := e.Model.Context; {
		case err != nil:
			return nil, err
		case context > 0 && len(ids) == 0:
			return nil, errors.New("it has no tokens")
		case context > 0 && len(ids) > context:
			return nil, fmt.Errorf("it has %d tokens, but the model's context is %d", len(ids), context)
		}
		return ids, checkIDs(ids, e.Model.Vocab)
	})
}

func (r *reader) ids(row Row) ([]int, error) {
	column, _ := r.promptColumn(row)
	switch {
	case row.Has("ids"):
		return row.ids()
	case row.Has("text") && row.first(chatColumns...) != "":
		return nil, errors.New(`it has both "text" and "messages", want one of them`)
	case !row.Has("text") && !row.Has(column):
		return nil, fmt.Errorf(`it has none of "ids", "text" and "messages"; the fields are %.40q`, row.fields.Keys())
	case r.Tokenizer == nil:
		return nil, ErrNoTokenizer
	case row.Has("text"):
		text, err := row.Text("text")
		if err != nil {
			return nil, err
		}
		return r.Tokenizer.Encode(text)
	}
	e, err := r.entry(row)
	switch {
	case err != nil:
		return nil, err
	case e.messages == nil:
		return r.Tokenizer.EncodePrompt(e.text)
	}
	return r.Tokenizer.EncodeChat(e.messages, e.options)
}

func (r Row) ids() ([]int, error) {
	items, err := r.list("ids")
	if err != nil {
		return nil, err
	}
	ids := make([]int, len(items))
	for i, item := range items {
		text, err := textOf(fmt.Sprintf("ids[%d]", i), item)
		if err != nil {
			return nil, err
		}
		ids[i], err = strconv.Atoi(text)
		if err != nil {
			return nil, fmt.Errorf("id %.40q at position %d is not a whole number", text, i)
		}
	}
	return ids, nil
}
