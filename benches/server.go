// An HTTP server with JSON and gzip, and its clients, over loopback for three seconds.
package main

import (
	"compress/gzip"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"time"
)

type row struct {
	Name string
	Seen time.Time
	Tags map[string]int
}

func list(writer http.ResponseWriter, request *http.Request) {
	rows := make([]row, 50)
	for at := range rows {
		rows[at] = row{request.URL.Path, time.Now(), map[string]int{"at": at}}
	}
	writer.Header().Set("Content-Encoding", "gzip")
	packer := gzip.NewWriter(writer)
	json.NewEncoder(packer).Encode(rows)
	packer.Close()
}

func ask(server *httptest.Server) {
	for {
		answer, err := server.Client().Get(server.URL + "/rows")
		if err != nil {
			panic(err)
		}
		var rows []row
		json.NewDecoder(answer.Body).Decode(&rows)
		answer.Body.Close()
	}
}

func main() {
	server := httptest.NewUnstartedServer(http.HandlerFunc(list))
	server.EnableHTTP2 = true
	server.StartTLS()
	for client := 0; client < 8; client++ {
		go ask(server)
	}
	time.Sleep(3 * time.Second)
}
