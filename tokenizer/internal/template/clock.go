package template

import (
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/ardanlabs/jinja"
)

var (
	directive = regexp.MustCompile(`%-?.`)
	layouts   = map[string]string{
		"%Y": "2006", "%y": "06", "%m": "01", "%-m": "1", "%B": "January", "%b": "Jan",
		"%d": "02", "%-d": "2", "%e": "_2", "%A": "Monday", "%a": "Mon", "%j": "002", "%F": "2006-01-02",
		"%H": "15", "%I": "03", "%-I": "3", "%M": "04", "%S": "05", "%p": "PM", "%T": "15:04:05", "%%": "%",
	}
)

// Clock returns transformers' function strftime_now, for which it is always now.
func Clock(now time.Time) Value {
	return jinja.NewCallable("strftime_now", func(args []Value, _ map[string]Value) (_ Value, err error) {
		if len(args) != 1 {
			return nothing, errors.New("strftime_now wants one format")
		}
		text := directive.ReplaceAllStringFunc(str(args[0]), func(name string) string {
			if layouts[name] == "" {
				err = fmt.Errorf("strftime_now does not support %s", name)
			}
			return now.Format(layouts[name])
		})
		return Text(text), err
	})
}
