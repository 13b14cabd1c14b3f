// Api lists the exported API of the module, one feature a line, for .ci/api.txt.
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"go/importer"
	"go/token"
	"io"
	"log"
	"os"
	"os/exec"
	"slices"
	"strings"
)

func main() {
	lines, err := list()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(strings.Join(lines, "\n"))
}

// listed is what the go command says of a package.
type listed struct {
	ImportPath, Name, Export string
	DepOnly                  bool
	Module                   struct{ Path string }
}

// list returns the sorted features of the packages below the working folder that can be imported.
func list() (lines []string, err error) {
	packages, err := goList()
	if err != nil {
		return nil, err
	}
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(packages[path].Export)
	})
	for path, p := range packages {
		name := strings.TrimPrefix(path, p.Module.Path+"/")
		if p.DepOnly || p.Name == "main" || p.Export == "" || isInternal(name) {
			continue
		}
		pkg, err := compiled.Import(path)
		if err != nil {
			return nil, err
		}
		for _, feature := range features(pkg) {
			lines = append(lines, "pkg "+name+", "+feature)
		}
	}
	slices.Sort(lines)
	return lines, nil
}

func goList() (map[string]listed, error) {
	cmd := exec.Command("go", "list", "-deps", "-export", "-json=ImportPath,Name,Export,DepOnly,Module", "./...")
	cmd.Stderr = os.Stderr
	text, err := cmd.Output()
	if err != nil {
		return nil, err
	}
	packages := map[string]listed{}
	for decoder := json.NewDecoder(bytes.NewReader(text)); decoder.More(); {
		var p listed
		if err := decoder.Decode(&p); err != nil {
			return nil, err
		}
		packages[p.ImportPath] = p
	}
	return packages, nil
}

func isInternal(path string) bool { return slices.Contains(strings.Split(path, "/"), "internal") }
