while read -r line; do echo "{\"reward\": ${#line}}"; done
