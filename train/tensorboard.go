package train

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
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
// It repeats the JSON logs. Each start of a run has a file of its own, since a TensorBoard
// that is open never reads a file again from its beginning.
type eventLog struct{ file *os.File }

// Field numbers of the messages Event, Summary, Summary.Value and SessionLog.
const (
	eventWallTime, eventStep, eventFileVersion, eventSummary, eventSession = 1, 2, 3, 5, 7
	summaryValue                                                           = 1
	valueTag, valueSimple                                                  = 1, 2
	sessionStatus, statusStart                                             = 1, 1
)

// create begins a file for the steps from first on. TensorBoard reads files in the order of their names.
func (l *eventLog) create(dir string, first int) (err error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	err = fs.ErrExist
	for start := 1; errors.Is(err, fs.ErrExist); start++ {
		path := filepath.Join(dir, fmt.Sprintf("events.out.tfevents.logitless.%06d", start))
		l.file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	}
	if err != nil {
		return err
	}
	data := appendRecord(nil, appendField(newEvent(0), eventFileVersion, []byte("brain.Event:2")))
	// This makes TensorBoard drop what a killed run has logged beyond its checkpoint.
	started := protowire.AppendVarint(protowire.AppendTag(nil, sessionStatus, protowire.VarintType), statusStart)
	data = appendRecord(data, appendField(newEvent(first), eventSession, started))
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
			value := appendField(nil, valueTag, []byte(key))
			value = protowire.AppendTag(value, valueSimple, protowire.Fixed32Type)
			value = protowire.AppendFixed32(value, math.Float32bits(float32(m[key])))
			summary = appendField(summary, summaryValue, value)
		}
	}
	return appendField(newEvent(m.Step()), eventSummary, summary)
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
