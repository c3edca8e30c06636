// Gets a token with azidentity. The calling convention is in ../../README.md.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
)

func credential(how []string) (azcore.TokenCredential, error) {
	var options azidentity.ManagedIdentityCredentialOptions
	switch how[0] {
	case "chain":
		return azidentity.NewDefaultAzureCredential(nil)
	case "client-id":
		options.ID = azidentity.ClientID(how[1])
	case "object-id":
		options.ID = azidentity.ObjectID(how[1])
	case "resource-id":
		options.ID = azidentity.ResourceID(how[1])
	}
	return azidentity.NewManagedIdentityCredential(&options)
}

func main() {
	log.SetFlags(0)
	source, err := credential(os.Args[2:])
	if err != nil {
		log.Fatal(err)
	}
	request := policy.TokenRequestOptions{Scopes: []string{os.Args[1] + "/.default"}}
	token, err := source.GetToken(context.Background(), request)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(token.Token)
}
