package decode

import (
	"fmt"

	"github.com/logitless/logitless/internal/kernel"
)

// cache is the pages of keys and values. A page holds those of every layer.
type cache struct {
	backend   kernel.Backend
	dtype     kernel.DType
	pageWidth int // 0 for a model without attention

	pages     kernel.Matrix
	mostPages int // that the current call can need
	used      int // pages from here on have not been taken in this call
	spare     []int32
}

// leastPages spares a small cache the first few doublings.
const leastPages = 64

func pagesFor(tokens int) int { return (tokens + kernel.PageSize - 1) / kernel.PageSize }

func (c *cache) reset(mostPages int) { c.mostPages, c.used, c.spare = mostPages, 0, c.spare[:0] }

func (c *cache) release() {
	if c.pages.Present() {
		c.backend.Free(c.pages.Buffer)
	}
	c.pages = kernel.Matrix{}
}

// extend adds pages to a sequence's until they hold so many tokens.
func (c *cache) extend(pages *[]int32, tokens int) error {
	for len(*pages) < pagesFor(tokens) {
		page, err := c.take()
		if err != nil {
			return err
		}
		*pages = append(*pages, page)
	}
	return nil
}

// clone returns a new page with the content of another.
func (c *cache) clone(original int32) (int32, error) {
	page, err := c.take()
	if err != nil || c.pageWidth == 0 {
		return page, err
	}
	return page, c.backend.Copy(c.pages.Row(int(page)), c.pages.Row(int(original)))
}

func (c *cache) giveBack(pages []int32) { c.spare = append(c.spare, pages...) }

func (c *cache) take() (page int32, err error) {
	if last := len(c.spare) - 1; last >= 0 {
		page, c.spare = c.spare[last], c.spare[:last]
		return page, nil
	}
	if c.used == c.pages.Rows && c.pageWidth > 0 {
		err = c.grow(min(max(2*c.used, leastPages), c.mostPages))
	}
	c.used++
	return int32(c.used - 1), err
}

func (c *cache) grow(pages int) error {
	larger, err := c.backend.Alloc(c.dtype, pages*c.pageWidth)
	if err != nil {
		return fmt.Errorf("a key-value cache of %d tokens, which CacheTokens can bound: %w", pages*kernel.PageSize, err)
	}
	if c.pages.Present() {
		err = c.backend.Copy(larger.Slice(0, c.pages.Len), c.pages.Buffer)
	}
	c.release()
	c.pages = kernel.Dense(larger, c.pageWidth)
	return err
}
