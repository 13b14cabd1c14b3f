package checkpoint

import (
	"bufio"
	"crypto/rand"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
)

// Rename is os.Rename, but for a test that stops a save between two files.
var Rename = os.Rename

var draftFile = regexp.MustCompile(`^\.logitless-draft-[A-Z2-7]+$`)

// Update changes files of a folder. All are written in full, as drafts, before
// any takes its name, and they take their names in the order of their writing.
type Update struct {
	dir    string
	drafts []draft
}

type draft struct{ path, name string }

// Begin makes the folder if need be. The caller defers Discard.
func Begin(dir string) (*Update, error) { return &Update{dir: dir}, os.MkdirAll(dir, 0o777) }

// Write adds a file. fill returns its name, which may depend on its content.
func (u *Update) Write(fill func(io.Writer) (name string, err error)) error {
	path := filepath.Join(u.dir, ".logitless-draft-"+rand.Text())
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriter(file)
	name, err := fill(buffered)
	u.drafts = append(u.drafts, draft{file.Name(), name})
	if err == nil {
		err = buffered.Flush()
	}
	return syncAndClose(file, err)
}

// WriteBytes is Write for a small file.
func (u *Update) WriteBytes(name string, data []byte) error {
	return u.Write(func(w io.Writer) (string, error) {
		_, err := w.Write(data)
		return name, err
	})
}

// Commit names the drafts. It then removes those of killed updates, and the files that are obsolete.
func (u *Update) Commit(obsolete func(name string) bool) error {
	for _, d := range u.drafts {
		path := filepath.Join(u.dir, d.name)
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			return err
		}
		if err := Rename(d.path, path); err != nil {
			return err
		}
		if err := syncFolder(filepath.Dir(path)); err != nil {
			return err
		}
	}
	// The update is whole by now, and the next one tries again for what stays.
	entries, _ := os.ReadDir(u.dir)
	for _, entry := range entries {
		if name := entry.Name(); entry.Type().IsRegular() && (draftFile.MatchString(name) || obsolete(name)) {
			_ = os.Remove(filepath.Join(u.dir, name))
		}
	}
	return nil
}

// Discard removes the drafts that were not committed.
func (u *Update) Discard() {
	for _, d := range u.drafts {
		_ = os.Remove(d.path)
	}
}

// syncFolder keeps renames in order through a loss of power.
func syncFolder(dir string) error {
	if runtime.GOOS == "windows" {
		return nil // which cannot sync a folder
	}
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return syncAndClose(folder, nil)
}

// syncAndClose returns the first failure, which may be an earlier one.
func syncAndClose(file *os.File, err error) error {
	if err == nil {
		err = file.Sync()
	}
	if closeErr := file.Close(); err == nil {
		return closeErr
	}
	return err
}
