// twin.py's work, with Go's net/http.
package main

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"
)

var client = http.Client{Timeout: 60 * time.Second}

func perform(id, method, url, upload, chunked, expect, warmUp string) (int, error) {
	if warmUp != "-" {
		response, err := client.Get(warmUp)
		if err != nil {
			return 0, err
		}
		response.Body.Close()
	}
	var body io.Reader
	if upload != "-" {
		content, _ := os.ReadFile(upload)
		body = bytes.NewReader(content)
	}
	if chunked != "-" {
		body = io.MultiReader(body)
	}
	request, _ := http.NewRequest(method, url, body)
	if expect != "-" {
		request.Header.Set("Expect", "100-continue")
	}
	response, err := client.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	os.WriteFile(id, content, 0o600)
	return response.StatusCode, err
}

func main() {
	jobs, _ := os.ReadFile("jobs")
	var all sync.WaitGroup
	for line := range strings.Lines(string(jobs)) {
		job := strings.Fields(line)
		all.Go(func() {
			status, err := perform(job[0], job[1], job[2], job[3], job[4], job[5], job[6])
			failure := "-"
			if os.IsTimeout(err) {
				failure = "timeout"
			} else if err != nil {
				failure = "error"
			}
			fmt.Println(job[0], status, failure)
		})
	}
	all.Wait()
}
