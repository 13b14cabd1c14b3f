package hub

import "time"

func init() { second = time.Millisecond }
