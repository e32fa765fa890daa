package main

import (
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
)

// drawChart draws the speedup of each charted row, on a logarithmic scale.
func drawChart(results []result) string {
	const width, left, top, rowHeight, decade, decades = 860, 370, 50, 26, 105, 4
	results = slices.DeleteFunc(slices.Clone(results), func(r result) bool { return !r.charted })
	bottom := top + rowHeight*len(results)
	var svg strings.Builder
	draw := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	draw(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">`, width, bottom+30)
	draw(`<rect width="100%%" height="100%%" fill="white"/>`)
	draw(`<text x="%d" y="26" font-size="15" font-weight="bold">Times faster than the peer</text>`, left)
	for power := range decades + 1 {
		draw(`<path d="M%d %dV%d" stroke="#ccc"/>`, left+power*decade, top-8, bottom)
		draw(`<text x="%d" y="%d" text-anchor="middle" fill="#555">%.0f</text>`, left+power*decade, bottom+18, math.Pow10(power))
	}
	for i, r := range results {
		y, length := top+i*rowHeight, max(1, math.Log10(r.speedup())*decade)
		draw(`<text x="%d" y="%d" text-anchor="end">%s</text>`, left-10, y+13, html.EscapeString(r.title))
		draw(`<rect x="%d" y="%d" width="%.0f" height="17" fill="#2b6cb0"/>`, left, y, length)
		draw(`<text x="%.0f" y="%d">%s</text>`, left+length+6, y+13, formatNumber(r.speedup()))
	}
	draw(`</svg>`)
	return svg.String()
}
