<layout type="vertical" split="true">
  <item splitSize="620">
    <layout type="horizontal" split="true">
      <item splitSize="500">
        <view class="vtkMRMLSliceNode" singletontag="BiometricNavScannerImage">
          <property name="viewlabel" action="default">MR image</property>
          <property name="viewgroup" action="default">7000</property>
          <property name="viewcolor" action="default">#9FB4C7</property>
          <property name="orientation" action="default">Axial</property>
        </view>
      </item>
      <item splitSize="500">
        <view class="vtkMRMLViewNode" singletontag="BiometricNavAnatomy">
          <property name="viewlabel" action="default">3D</property>
          <property name="viewgroup" action="default">7000</property>
        </view>
      </item>
    </layout>
  </item>
  <item splitSize="380">
    <layout type="horizontal" split="true">
      <item splitSize="600">
        <view class="vtkMRMLPlotViewNode" singletontag="BiometricNavPosition">
          <property name="viewlabel" action="default">Position</property>
        </view>
      </item>
      <item splitSize="400">
        <view class="vtkMRMLPlotViewNode" singletontag="BiometricNavSimilarity">
          <property name="viewlabel" action="default">Similarity</property>
        </view>
      </item>
    </layout>
  </item>
</layout>
