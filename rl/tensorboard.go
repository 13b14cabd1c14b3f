package rl

import (
	"encoding/binary"
	"hash/crc32"
	"maps"
	"math"
	"math/bits"
	"os"
	"path/filepath"
	"slices"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// eventLog is a TensorBoard event file: TFRecords, each an Event message of TensorFlow's.
// It repeats the JSON logs, from which it is made anew when a run resumes.
type eventLog struct{ file *os.File }

// Field numbers of the messages Event, Summary and Summary.Value.
const (
	eventWallTime, eventStep, eventFileVersion, eventSummary = 1, 2, 3, 5
	summaryValue                                             = 1
	valueTag, valueSimple                                    = 1, 2
)

func (l *eventLog) create(path string, history []Metrics) (err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	if l.file, err = os.Create(path); err != nil {
		return err
	}
	data := appendRecord(nil, appendField(newEvent(0), eventFileVersion, []byte("brain.Event:2")))
	// TensorBoard may take a step that goes back for a restart, and drop what came before.
	for _, m := range slices.SortedStableFunc(slices.Values(history), func(a, b Metrics) int { return a.step() - b.step() }) {
		data = appendRecord(data, scalarsEvent(m))
	}
	_, err = l.file.Write(data)
	return err
}

func (l *eventLog) add(m Metrics) error {
	_, err := l.file.Write(appendRecord(nil, scalarsEvent(m)))
	return err
}

func (l *eventLog) close() error {
	if l.file == nil {
		return nil
	}
	return l.file.Close()
}

func newEvent(step int) []byte {
	event := protowire.AppendTag(nil, eventWallTime, protowire.Fixed64Type)
	event = protowire.AppendFixed64(event, math.Float64bits(float64(time.Now().UnixMicro())/1e6))
	return protowire.AppendVarint(protowire.AppendTag(event, eventStep, protowire.VarintType), uint64(step))
}

func scalarsEvent(m Metrics) []byte {
	var summary []byte
	for _, key := range slices.Sorted(maps.Keys(m)) {
		if key != stepKey {
			value := protowire.AppendTag(appendField(nil, valueTag, []byte(key)), valueSimple, protowire.Fixed32Type)
			summary = appendField(summary, summaryValue, protowire.AppendFixed32(value, math.Float32bits(float32(m[key]))))
		}
	}
	return appendField(newEvent(m.step()), eventSummary, summary)
}

func appendField(message []byte, number protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, number, protowire.BytesType), content)
}

// appendRecord writes the length and then the content, each followed by its masked CRC-32C.
func appendRecord(data, content []byte) []byte {
	for _, part := range [][]byte{binary.LittleEndian.AppendUint64(nil, uint64(len(content))), content} {
		sum := crc32.Checksum(part, crc32.MakeTable(crc32.Castagnoli))
		data = binary.LittleEndian.AppendUint32(append(data, part...), bits.RotateLeft32(sum, -15)+0xa282ead8)
	}
	return data
}
