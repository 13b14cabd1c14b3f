package hub

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// repo is one revision of a model in the cache, whose layout is
//
//	models--OWNER--NAME/refs/REVISION          the revision's commit
//	models--OWNER--NAME/blobs/ETAG             a file's content
//	models--OWNER--NAME/snapshots/COMMIT/FILE  a link to a blob
//	models--OWNER--NAME/.no_exist/COMMIT/FILE  says that the commit lacks the file
//	.locks/models--OWNER--NAME/ETAG.lock       held while a blob is downloaded
type repo struct {
	client
	dir, locks string
	revision   string
	commit     string // empty until the hub has said
}

var commitHash = regexp.MustCompile(`^[0-9a-f]{40}$`)

func openRepo(id, revision string, progress Progress) (*repo, error) {
	cache, err := cacheFolder()
	if err != nil {
		return nil, err
	}
	folder := "models--" + strings.ReplaceAll(id, "/", "--")
	r := &repo{
		client: newClient(id, progress), revision: cmp.Or(revision, "main"),
		dir: filepath.Join(cache, folder), locks: filepath.Join(cache, ".locks", folder),
	}
	ref, _ := os.ReadFile(r.ref()) // without one, the hub is asked
	r.commit = cmp.Or(commitHash.FindString(r.revision), commitHash.FindString(strings.TrimSpace(string(ref))))
	return r, nil
}

func (r *repo) ref() string      { return filepath.Join(r.dir, "refs", r.revision) }
func (r *repo) snapshot() string { return filepath.Join(r.dir, "snapshots", r.commit) }

func (r *repo) absenceMark(name string) string {
	return filepath.Join(r.dir, ".no_exist", r.commit, name)
}

func (r *repo) has(name string) bool {
	return r.commit != "" && exists(filepath.Join(r.snapshot(), name))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// fetch brings a file into the snapshot. See describe for patient.
func (r *repo) fetch(ctx context.Context, name string, patient bool) error {
	if r.commit != "" && exists(r.absenceMark(name)) {
		return errNoFile
	}
	file, err := r.describe(ctx, cmp.Or(r.commit, r.revision), name, patient)
	if r.commit == "" && commitHash.MatchString(file.commit) {
		r.commit = file.commit
		if err := writeWhole(r.ref(), r.commit); err != nil {
			return err
		}
	}
	if errors.Is(err, errNoFile) && r.commit != "" && file.commit == r.commit {
		_ = writeWhole(r.absenceMark(name), "") // the next call asks again if it is missing
	}
	if err == nil {
		err = r.store(ctx, file)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func (r *repo) store(ctx context.Context, file remoteFile) error {
	blob := filepath.Join(r.dir, "blobs", file.etag)
	link := filepath.Join(r.snapshot(), file.name)
	for _, dir := range []string{r.locks, filepath.Dir(blob), filepath.Dir(link)} {
		if err := os.MkdirAll(dir, 0o777); err != nil {
			return err
		}
	}
	// The lock only spares a second download, since on some file systems it does nothing, or fails.
	lock := flock.New(filepath.Join(r.locks, file.etag+".lock"), flock.SetPermissions(0o666))
	_, _ = lock.TryLockContext(ctx, 50*time.Millisecond)
	defer func() { _ = lock.Close() }()
	if r.has(file.name) { // another process was first
		return nil
	}
	if !exists(blob) {
		if err := r.downloadBlob(ctx, file, blob); err != nil {
			return err
		}
	}
	draft := draftOf(link)
	if target, err := filepath.Rel(filepath.Dir(link), blob); err != nil || os.Symlink(target, draft) != nil {
		draft = blob // Windows may allow no links
	}
	return os.Rename(draft, link)
}

// draftOf returns a name that no other process uses.
func draftOf(path string) string { return path + "." + rand.Text()[:8] + ".incomplete" }

func (r *repo) downloadBlob(ctx context.Context, file remoteFile, blob string) error {
	draft, err := os.Create(draftOf(blob))
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(draft.Name()) }()
	if err = r.download(ctx, file, draft); err == nil {
		err = draft.Sync()
	}
	if err := errors.Join(err, draft.Close()); err != nil {
		return err
	}
	return os.Rename(draft.Name(), blob)
}

// writeWhole writes a small file that no reader sees in part.
func writeWhole(path, content string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	draft := draftOf(path)
	defer func() { _ = os.Remove(draft) }()
	if err := os.WriteFile(draft, []byte(content), 0o666); err != nil {
		return err
	}
	return os.Rename(draft, path)
}
