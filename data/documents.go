package data

import (
	"cmp"
	"iter"
	"strings"

	"github.com/logitless/logitless/data/internal/table"
)

// Documents returns the texts in files or folders, without holding them in memory. A file of plain text is one
// document, and so is the field column of each row of a table; "" means "text". A document of more than 64 KiB comes
// in pieces, which are cut between words. It is an error if there is no text at all.
func Documents(column string, paths ...string) iter.Seq2[string, error] {
	return each(pieces(column, paths), func(p piece) (string, error) { return p.text, nil })
}

// piece is a document, or a part of a long one.
type piece struct {
	text  string
	first bool // of its document
}

func anyFile(string) bool { return true }

func pieces(column string, paths []string) iter.Seq2[piece, error] {
	return func(yield func(piece, error) bool) {
		empty := true
		for file, err := range openEach(paths, anyFile) {
			if err != nil {
				yield(piece{}, err)
				return
			}
			for p, err := range piecesOf(file, cmp.Or(column, "text")) {
				if err == nil && p.text == "" {
					continue
				}
				empty = empty && strings.TrimSpace(p.text) == ""
				if !yield(p, err) || err != nil {
					return
				}
			}
		}
		if empty {
			yield(piece{}, errEmpty(paths))
		}
	}
}

func piecesOf(file *table.File, column string) iter.Seq2[piece, error] {
	if !file.IsTable() {
		count := 0
		return each(file.Pieces(), func(text string) (piece, error) {
			count++
			return piece{text, count == 1}, nil
		})
	}
	texts := each(file.Records(), func(record table.Record) (string, error) {
		text, err := rowOf(record).Text(column)
		return text, at(record.Place, inColumn("text", err))
	})
	return func(yield func(piece, error) bool) {
		for text, err := range texts {
			p := piece{text, true}
			for len(p.text) > table.PieceBytes {
				cut := table.Cut([]byte(p.text[:table.PieceBytes]))
				if !yield(piece{p.text[:cut], p.first}, nil) {
					return
				}
				p = piece{p.text[cut:], false}
			}
			if !yield(p, err) {
				return
			}
		}
	}
}
