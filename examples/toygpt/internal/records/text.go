package records

import (
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxBytes bounds a file, and the contents of a compressed one: all of it is held in memory.
const maxBytes = 2 << 30

func tooLarge(path string) error {
	return fmt.Errorf("%s holds more than %d GiB: use a part of it", path, maxBytes>>30)
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	if info, err := file.Stat(); err == nil && info.Size() > maxBytes {
		return nil, tooLarge(path)
	}
	data, err := io.ReadAll(io.LimitReader(file, maxBytes+1)) // a pipe has no size
	if int64(len(data)) > maxBytes {
		return nil, tooLarge(path)
	}
	return data, err
}

var newlines = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// ReadText returns a file's text, without a byte-order mark and with plain newlines.
func ReadText(path string) (string, error) {
	data, err := readFile(path)
	if err != nil {
		return "", err
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	text, number := newlines.Replace(string(data)), 0
	for line := range strings.Lines(text) {
		if number++; !utf8.ValidString(line) || strings.Contains(line, "\x00") {
			return "", fmt.Errorf("%s: not UTF-8 text: save the file as UTF-8", lineOf(path, number))
		}
	}
	return text, nil
}

func lineOf(path string, number int) string { return fmt.Sprintf("%s, line %d", path, number) }
