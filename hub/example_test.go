package hub_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/logitless/logitless/hub"
)

func ExampleModel() {
	progress := func(file string, done, total int64) {
		fmt.Fprintf(os.Stderr, "\r%s: %d of %d bytes", file, done, total)
	}
	// A name such as "HuggingFaceTB/SmolLM2-135M-Instruct" would be downloaded.
	dir, err := hub.Model(context.Background(), "../nn/testdata/version1", progress)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(dir)
	// Output: ../nn/testdata/version1
}
