#!/bin/sh
# A stand-in for nvidia-smi. Each line of /etc/stand-in-gpus is "BUS MINOR PRODUCT".
if [ -e /etc/stand-in-driver-error ]; then
    cat /etc/stand-in-driver-error
    exit 18
fi

# Like the real driver, it makes the device files at its first use after a boot.
while read -r _ minor _; do
    [ -e "/dev/nvidia$minor" ] || mknod -m 666 "/dev/nvidia$minor" c 60 "$minor"
done </etc/stand-in-gpus

if [ "$*" = '-q -x' ]; then
    echo '<?xml version="1.0" ?>'
    echo '<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">'
    echo '<nvidia_smi_log>'
    while read -r bus minor product; do
        echo "<gpu id=\"00000000:$bus:00.0\"><product_name>$product</product_name>"
        echo "<uuid>GPU-stand-in-$bus</uuid><minor_number>$minor</minor_number></gpu>"
    done </etc/stand-in-gpus
    echo '</nvidia_smi_log>'
else
    index=0
    while read -r bus _ product; do
        echo "GPU $index: $product (UUID: GPU-stand-in-$bus)"
        index=$((index + 1))
    done </etc/stand-in-gpus
fi
