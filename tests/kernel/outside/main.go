// Checks a coadapt log with Go's own transparency-log packages, and none of coadapt's code.
//
//	go run . LOG KERNEL_KEY CHECKPOINT INCLUSION_PROOF CONSISTENCY_PROOF
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

type proof struct {
	Index                      int64
	Entry, Earlier, Checkpoint string
	Proof                      []tlog.Hash
}

func check(err error) {
	if err != nil {
		fmt.Println("rejected:", err)
		os.Exit(1)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func open(signed string) tlog.Tree {
	opened := must(note.Open([]byte(signed), note.VerifierList(must(note.NewVerifier(os.Args[2])))))
	lines := strings.Split(opened.Text, "\n")
	return tlog.Tree{N: must(strconv.ParseInt(lines[1], 10, 64)), Hash: must(tlog.ParseHash(lines[2]))}
}

func read(path string) (found proof) {
	check(json.Unmarshal(must(os.ReadFile(path)), &found))
	return found
}

func main() {
	var stored []tlog.Hash
	reader := tlog.HashReaderFunc(func(indexes []int64) (hashes []tlog.Hash, _ error) {
		for _, index := range indexes {
			hashes = append(hashes, stored[index])
		}
		return hashes, nil
	})
	entries := bytes.Split(bytes.TrimSuffix(must(os.ReadFile(os.Args[1])), []byte("\n")), []byte("\n"))
	for index, entry := range entries {
		stored = append(stored, must(tlog.StoredHashes(int64(index), entry, reader))...)
	}
	tree, size := open(string(must(os.ReadFile(os.Args[3])))), int64(len(entries))
	if tree.N != size || tree.Hash != must(tlog.TreeHash(size, reader)) {
		check(fmt.Errorf("the entries do not match the checkpoint"))
	}
	one, two := read(os.Args[4]), read(os.Args[5])
	check(tlog.CheckRecord(one.Proof, tree.N, tree.Hash, one.Index, tlog.RecordHash([]byte(one.Entry))))
	old := open(two.Earlier)
	check(tlog.CheckTree(two.Proof, tree.N, tree.Hash, old.N, old.Hash))
	fmt.Println("accepted", tree.N)
}
