package table

import (
	"encoding/json"
	"strings"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"

	"github.com/logitless/logitless/internal/ordered"
)

// assembler puts a Parquet row together as JSON. The library's own result is a Go map, which loses the order of keys.
// It holds the values that each leaf column has left. A value's definition level says how much of its path is there,
// and its repetition level says which list on that path it continues.
type assembler [][]parquet.Value

func newAssembler(row parquet.Row) (a assembler) {
	row.Range(func(_ int, values []parquet.Value) bool {
		a = append(a, values)
		return true
	})
	return a
}

// next returns the values that the first leaf below c has left.
func (a assembler) next(c *parquet.Column) []parquet.Value {
	for !c.Leaf() {
		c = c.Columns()[0]
	}
	return a[c.Index()]
}

// takeAbsence reports whether c is null or empty here, and then takes the value that says so from each of its leaves.
func (a assembler) takeAbsence(c *parquet.Column) bool {
	if a.next(c)[0].DefinitionLevel() >= c.MaxDefinitionLevel() {
		return false
	}
	a.skip(c)
	return true
}

func (a assembler) skip(c *parquet.Column) {
	if c.Leaf() {
		a[c.Index()] = a[c.Index()][1:]
	}
	for _, child := range c.Columns() {
		a.skip(child)
	}
}

// repeat calls item for each repetition of c.
func (a assembler) repeat(c *parquet.Column, item func()) {
	if a.takeAbsence(c) {
		return
	}
	item()
	for len(a.next(c)) > 0 && a.next(c)[0].RepetitionLevel() >= c.MaxRepetitionLevel() {
		item()
	}
}

func (a assembler) object(c *parquet.Column) (object ordered.Object) {
	for _, child := range c.Columns() {
		object = append(object, ordered.Member{Key: child.Name(), Value: a.field(child)})
	}
	return object
}

func (a assembler) field(c *parquet.Column) json.RawMessage {
	switch {
	case c.Repeated():
		return a.list(c, func() json.RawMessage { return a.value(c) })
	case a.takeAbsence(c):
		return null
	}
	return a.value(c)
}

func (a assembler) list(c *parquet.Column, item func() json.RawMessage) json.RawMessage {
	var items []json.RawMessage
	a.repeat(c, func() { items = append(items, item()) })
	return ordered.List(items)
}

// value takes one value of c, which is there.
func (a assembler) value(c *parquet.Column) json.RawMessage {
	if c.Leaf() {
		value := a.next(c)[0]
		a.skip(c)
		return scalar(value, logicalType(c))
	}
	inner := c.Columns()[0]
	switch logicalType(c).(type) {
	case *format.ListType:
		if len(inner.Columns()) != 1 { // an old layout, without a group around each item
			return a.field(inner)
		}
		return a.list(inner, func() json.RawMessage { return a.field(inner.Columns()[0]) })
	case *format.MapType:
		var object ordered.Object
		a.repeat(inner, func() { object = append(object, entry(a.object(inner))) })
		return object.JSON()
	}
	return a.object(c).JSON()
}

func entry(pair ordered.Object) ordered.Member {
	member := ordered.Member{Key: string(pair[0].Value), Value: pair[1].Value}
	if strings.HasPrefix(member.Key, `"`) {
		_ = json.Unmarshal(pair[0].Value, &member.Key) // it is a string
	}
	return member
}

func logicalType(c *parquet.Column) format.LogicalTypeValue {
	if logical := c.Type().LogicalType(); logical != nil {
		return logical.Value
	}
	return nil
}
