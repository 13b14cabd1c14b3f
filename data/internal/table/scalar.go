package table

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"

	"github.com/logitless/logitless/internal/ordered"
)

var null = json.RawMessage("null")

const timestampLayout = "2006-01-02T15:04:05.999999999"

// scalar gives null for what JSON cannot hold, such as NaN or an image, so that only a column in use can fail.
func scalar(v parquet.Value, logical format.LogicalTypeValue) json.RawMessage {
	switch logical := logical.(type) {
	case *format.DecimalType:
		return decimal(v, logical.Scale)
	case *format.Float16Type:
		return half(binary.LittleEndian.Uint16(v.ByteArray()))
	case *format.DateType:
		return ordered.String(time.Unix(0, 0).UTC().AddDate(0, 0, int(v.Int32())).Format(time.DateOnly))
	case *format.TimeType:
		return ordered.String(instant(integer(v), logical.Unit).Format("15:04:05.999999999"))
	case *format.TimestampType:
		layout := timestampLayout
		if logical.IsAdjustedToUTC {
			layout += "Z"
		}
		return ordered.String(instant(v.Int64(), logical.Unit).Format(layout))
	case *format.UUIDType:
		id := v.ByteArray()
		return fmt.Appendf(nil, `"%x-%x-%x-%x-%x"`, id[:4], id[4:6], id[6:8], id[8:10], id[10:])
	case *format.IntType:
		if !logical.IsSigned && logical.BitWidth >= 32 {
			return strconv.AppendUint(nil, v.Uint64()&(math.MaxUint64>>(64-logical.BitWidth)), 10)
		}
	case *format.JsonType:
		if text := strings.TrimSpace(string(v.ByteArray())); json.Valid([]byte(text)) {
			return json.RawMessage(text)
		}
	}
	return physical(v)
}

func physical(v parquet.Value) json.RawMessage {
	switch v.Kind() {
	case parquet.Boolean:
		return strconv.AppendBool(nil, v.Boolean())
	case parquet.Int32, parquet.Int64:
		return strconv.AppendInt(nil, integer(v), 10)
	case parquet.Int96: // Spark's timestamp: nanoseconds, and a Julian day
		const julianDayOf1970 = 2440588
		parts := v.Int96()
		at := time.Unix(0, parts.Int64()).UTC().AddDate(0, 0, int(parts[2])-julianDayOf1970)
		return ordered.String(at.Format(timestampLayout))
	case parquet.Float:
		return float(float64(v.Float()), 32)
	case parquet.Double:
		return float(v.Double(), 64)
	}
	if !utf8.Valid(v.ByteArray()) {
		return null
	}
	return ordered.String(string(v.ByteArray()))
}

func integer(v parquet.Value) int64 {
	if v.Kind() == parquet.Int32 {
		return int64(v.Int32())
	}
	return v.Int64()
}

// float keeps the point of a whole number, as Python does.
func float(x float64, bits int) json.RawMessage {
	if math.IsNaN(x) || math.IsInf(x, 0) {
		return null
	}
	text := strconv.FormatFloat(x, 'f', -1, bits)
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	return json.RawMessage(text)
}

// half writes a float16 with the fewest digits that tell it from its neighbours.
func half(bits uint16) json.RawMessage {
	exponent, steps := int(bits>>10&31), float64(bits&1023)
	if exponent == 31 {
		return null
	}
	if exponent > 0 {
		steps += 1024
	}
	step := math.Ldexp(1, max(exponent, 1)-25)
	x := steps * step
	gap := step / 2
	if steps == 1024 { // the neighbour below is nearer
		gap /= 2
	}
	for digits := 1; x != math.Trunc(x); digits++ {
		if short, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'g', digits, 64), 64); math.Abs(short-x) < gap {
			x = short
			break
		}
	}
	if bits>>15 == 1 {
		x = -x
	}
	return float(x, 64)
}

func decimal(v parquet.Value, scale int32) json.RawMessage {
	const maxScale = 76 // of Arrow's widest decimal
	if scale < 0 || scale > maxScale {
		return null
	}
	digits := new(big.Int)
	if kind := v.Kind(); kind == parquet.Int32 || kind == parquet.Int64 {
		digits.SetInt64(integer(v))
	} else if bytes := v.ByteArray(); len(bytes) > 0 {
		digits.SetBytes(bytes)
		if bytes[0] >= 0x80 { // two's complement
			digits.Sub(digits, new(big.Int).Lsh(big.NewInt(1), uint(8*len(bytes))))
		}
	}
	unit := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(scale)), nil)
	return json.RawMessage(new(big.Rat).SetFrac(digits, unit).FloatString(int(scale)))
}

func instant(count int64, unit format.TimeUnit) time.Time {
	switch unit.Value.(type) {
	case *format.MilliSeconds:
		return time.UnixMilli(count).UTC()
	case *format.MicroSeconds:
		return time.UnixMicro(count).UTC()
	}
	return time.Unix(0, count).UTC()
}
